"""One authenticated request, as its handler sees it."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote

from aiohttp import web

from .bucket import Bucket
from .errors import OssError, bounded_integer
from .faults import Effect, Fault, Faults

_MAX_METADATA_BYTES = 8 * 1024
_KEPT_HEADERS = {
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-type",
    "expires",
    "x-oss-storage-class",
}


@dataclass
class RequestRecord:
    """A line of the request log. It appears when the request does, and fills in as that proceeds."""

    operation: str
    bucket: str
    key: str
    client: str | None
    status: int | None = None
    """``None`` until answered, and for good if the service hung up instead."""
    error: str | None = None
    bytes_moved: int = 0
    """Object bytes received or sent."""


@dataclass
class Call:
    """A request with its bucket found, its signature checked and its faults drawn."""

    request: web.Request
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """Lower-case request headers or, for a form upload, its fields."""
    bucket: Bucket
    find_bucket: Callable[[str], Bucket]
    record: RequestRecord
    faults: Faults
    struck: dict[Effect, Fault]

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def may_overwrite(self) -> bool:
        return self.headers.get("x-oss-forbid-overwrite", "").lower() != "true"

    @property
    def encoding_type(self) -> str | None:
        return "url" if self.query.get("encoding-type") == "url" else None

    def encode(self, name: str) -> str:
        """Encode a key for a reply, if the client asked for that."""
        return quote(name, safe="", errors="surrogateescape") if self.encoding_type else name

    def page_size(self, parameter: str, default: int) -> int:
        return bounded_integer(parameter, self.query.get(parameter) or str(default), 1, 1000)

    def headers_to_keep(self) -> dict[str, str]:
        """Return the headers that are stored with a new object."""
        metadata = {name: value for name, value in self.headers.items() if name.startswith("x-oss-meta-")}
        if sum(len(name) + len(value) for name, value in metadata.items()) > _MAX_METADATA_BYTES:
            raise OssError("InvalidArgument", "User metadata may take 8 KB at most.")
        if any("\r" in value or "\n" in value for value in metadata.values()):
            raise OssError("InvalidArgument", "User metadata may not contain line breaks.")
        return metadata | {name: value for name, value in self.headers.items() if name in _KEPT_HEADERS}

    def crc_header(self, crc: int) -> dict[str, str]:
        if Effect.OMIT_CRC in self.struck:
            return {}
        return {"x-oss-hash-crc64ecma": str(crc ^ 1 if Effect.WRONG_CRC in self.struck else crc)}

    def check_md5(self, digest: bytes) -> None:
        expected = self.request.headers.get("Content-MD5")
        if expected is not None and expected != base64.b64encode(digest).decode():
            raise OssError("InvalidDigest", "The Content-MD5 you specified does not match the body.")

    async def read_document(self) -> bytes:
        body = await self.request.read()
        self.check_md5(hashlib.md5(body, usedforsecurity=False).digest())
        return body
