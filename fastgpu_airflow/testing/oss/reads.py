"""Operations that read one object."""

import re
from email.utils import formatdate
from urllib.parse import quote

from aiohttp import web

from .bucket import StoredObject
from .call import Call
from .errors import OssError
from .transfer import send

_MIN_GZIP_SIZE = 1024
_GZIP_TYPES = ("text/", "application/json", "application/javascript", "application/xml")


async def get_object(call: Call) -> web.StreamResponse:
    stored = call.bucket.resolve(call.key)
    stored.require_readable()
    response = _describe(call, stored)
    if response.status != 200:
        return response
    size = stored.content.size
    standard = call.headers.get("x-oss-range-behavior") == "standard"
    span = parse_range(call.headers.get("range", ""), size, standard=standard)
    if span:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        response.content_length = len(span)
    elif _wants_gzip(call, response):
        del response.headers["ETag"]
        response.enable_compression(web.ContentCoding.gzip)
    await send(call, response, stored.content, span or range(size))
    return response


async def head_object(call: Call) -> web.StreamResponse:
    return _describe(call, call.bucket.resolve(call.key))


async def get_object_meta(call: Call) -> web.StreamResponse:
    return web.StreamResponse(headers=_basic_headers(call, call.bucket.stat(call.key)))


async def get_symlink(call: Call) -> web.StreamResponse:
    link = call.bucket.stat(call.key)
    if link.type != "Symlink":
        raise OssError("NotSymlink", "The object is not a symbolic link.")
    target = quote(link.content.read(), safe="")
    return web.Response(headers={"ETag": link.etag, "x-oss-symlink-target": target})


def parse_range(header: str, size: int, *, standard: bool = False) -> range | None:
    """Return the bytes asked for, or ``None`` where the service ignores the header and serves all."""
    match = re.fullmatch(r"bytes=(\d*)-(\d*)", header.partition(",")[0].strip())
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if first and last and int(first) > int(last):
        return None
    start = int(first) if first else size - int(last)
    stop = int(last) + 1 if first and last else size
    if standard:
        if span := range(max(start, 0), min(stop, size)):
            return span
        raise OssError("InvalidRange", "The requested range cannot be satisfied.")
    return range(start, stop) if 0 <= start < stop <= size else None


def check_if_match(condition: str | None, stored: StoredObject) -> None:
    if condition is not None and not _names_etag(condition, stored):
        raise OssError("PreconditionFailed", "At least one of the preconditions you specified did not hold.")


def _names_etag(condition: str, stored: StoredObject) -> bool:
    return any(etag.strip(' "') in ("*", stored.etag.strip('"')) for etag in condition.split(","))


def _describe(call: Call, stored: StoredObject) -> web.StreamResponse:
    check_if_match(call.headers.get("if-match"), stored)
    if _names_etag(call.headers.get("if-none-match", ""), stored):
        return web.Response(status=304, headers={"ETag": stored.etag})
    response = web.StreamResponse(headers=_basic_headers(call, stored))
    response.headers.update(
        {
            "Accept-Ranges": "bytes",
            "content-type": "application/octet-stream",
            "x-oss-object-type": stored.type,
            "x-oss-storage-class": stored.storage_class,
            **stored.headers,
        }
    )
    return response


def _basic_headers(call: Call, stored: StoredObject) -> dict[str, str]:
    return {
        "Content-Length": str(stored.content.size),
        "ETag": stored.etag,
        "Last-Modified": formatdate(stored.modified, usegmt=True),
        **call.crc_header(stored.content.crc),
    }


def _wants_gzip(call: Call, response: web.StreamResponse) -> bool:
    return (
        "gzip" in call.headers.get("accept-encoding", "")
        and response.content_type.startswith(_GZIP_TYPES)
        and (response.content_length or 0) >= _MIN_GZIP_SIZE
        and "Content-Encoding" not in response.headers
    )
