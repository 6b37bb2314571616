"""Operations that describe a bucket and its keys."""

import base64
from collections.abc import Iterator
from itertools import islice

from aiohttp import web

from .bucket import MAX_KEY_BYTES, Bucket, StoredObject
from .call import Call
from .documents import element, iso_time, xml_reply
from .errors import OssError

# Appended to a prefix, this sorts after every legal key that starts with the prefix.
_PAST_EVERY_KEY = "\U0010ffff" * (MAX_KEY_BYTES // 4 + 1)


async def list_objects_v2(call: Call) -> web.StreamResponse:
    if call.query["list-type"] != "2":
        raise OssError("InvalidArgument", "list-type must be 2.")
    limit = call.page_size("max-keys", default=100)
    prefix, delimiter = call.query.get("prefix", ""), call.query.get("delimiter", "")
    entries = list(islice(_walk(call.bucket, prefix, delimiter, _resume_point(call)), limit + 1))
    page = entries[:limit]
    token = base64.b64encode(entries[limit][0].encode()).decode() if len(entries) > limit else None
    return xml_reply(
        element(
            "ListBucketResult",
            *(_contents(call.encode(key), stored) for key, stored in page if stored),
            *(element("CommonPrefixes", Prefix=call.encode(key)) for key, stored in page if not stored),
            Name=call.bucket.name,
            Prefix=call.encode(prefix),
            MaxKeys=limit,
            Delimiter=call.encode(delimiter),
            EncodingType=call.encoding_type,
            IsTruncated=token is not None,
            NextContinuationToken=token and call.encode(token),
            KeyCount=len(page),
        )
    )


async def get_bucket_info(call: Call) -> web.StreamResponse:
    bucket = call.bucket
    description = element(
        "Bucket",
        element("Owner", DisplayName="emulator", ID="emulator"),
        element("AccessControlList", Grant="private"),
        Name=bucket.name,
        CreationDate=iso_time(bucket.created),
        Location=f"oss-{bucket.region}",
        ExtranetEndpoint=f"oss-{bucket.region}.aliyuncs.com",
        IntranetEndpoint=f"oss-{bucket.region}-internal.aliyuncs.com",
        StorageClass="Standard",
        Versioning="Enabled" if bucket.versioned else None,
    )
    return xml_reply(element("BucketInfo", description))


async def get_bucket_location(call: Call) -> web.StreamResponse:
    return xml_reply(element("LocationConstraint", f"oss-{call.bucket.region}"))


def _resume_point(call: Call) -> str:
    """Return the lowest key that this page may hold."""
    if token := call.query.get("continuation-token"):
        try:
            return base64.b64decode(token, validate=True).decode()
        except ValueError:
            raise OssError("InvalidArgument", "The continuation token is not valid.") from None
    start_after = call.query.get("start-after")
    return start_after + "\0" if start_after else ""


def _walk(
    bucket: Bucket, prefix: str, delimiter: str, start: str
) -> Iterator[tuple[str, StoredObject | None]]:
    """Yield objects, and common prefixes with ``None``, in key order."""
    position = max(prefix, start)
    while (entry := bucket.first_from(position)) and entry[0].startswith(prefix):
        key = entry[0]
        if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
            folder = key[: cut + len(delimiter)]
            yield folder, None
            position = folder + _PAST_EVERY_KEY
        else:
            yield entry
            position = key + "\0"


def _contents(key: str, stored: StoredObject) -> str:
    return element(
        "Contents",
        Key=key,
        LastModified=iso_time(stored.modified),
        ETag=stored.etag,
        Type=stored.type,
        Size=stored.content.size,
        StorageClass=stored.storage_class,
    )
