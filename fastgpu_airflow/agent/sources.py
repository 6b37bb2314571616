"""Reading a range of an input: from a URL, from this machine's disk, or through the controller."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

from . import web
from .files import describe, read_blocks
from .wire import AgentError, Json

#: Asks the controller to do something: (operation, arguments, blob) gives (result, blob).
Relay = Callable[[str, Json, bytes], "tuple[Json, bytes]"]
RELAY_BYTES = 1 << 20
_BLOCK_BYTES = 256 << 10


class Stream:
    """The checksums are known once the blocks have been read, if at all."""

    def __init__(
        self, blocks: Iterator[bytes], claimed_crc: int | None = None, own_crc: int | None = None
    ) -> None:
        self.blocks = blocks
        #: What the store says: of these bytes or, more often, of the whole object.
        self.claimed_crc = claimed_crc
        #: What a node says of these very bytes.
        self.own_crc = own_crc


@contextmanager
def open_range(source: Json, offset: int, length: int | None, relay: Relay) -> Iterator[Stream]:
    """`length` is None when a server does not tell the size."""
    if length == 0:
        yield Stream(iter(()))
        return
    if "url" not in source:
        assert length is not None
        reader = _relayed(source, offset, length, relay) if source.get("relay") else None
        yield Stream(reader or read_unchanged(source, offset, length))
        return
    headers = {"Accept-Encoding": "identity", "User-Agent": "fastgpu", **source.get("headers", {})}
    ranged = length is not None and length != source["size"]
    if length and ranged:
        headers["Range"] = f"bytes={offset}-{offset + length - 1}"
    with web.request("GET", source["url"], headers) as response:
        if ranged and not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise AgentError("the server ignored a range request", permanent=True)
        crc = response.headers.get(web.CRC_HEADER)
        yield Stream(iter(lambda: response.read(_BLOCK_BYTES), b""), int(crc) if crc else None)


def read_unchanged(source: Json, offset: int, length: int) -> Iterator[bytes]:
    path = Path(source["file"])
    yield from read_blocks(path, offset, length)
    if describe("", path.stat()).stamp != source["stamp"]:
        raise AgentError(f"{path} changed while it was being copied", permanent=True)


def _relayed(source: Json, offset: int, length: int, relay: Relay) -> Iterator[bytes]:
    for start in range(offset, offset + length, RELAY_BYTES):
        wanted = min(RELAY_BYTES, offset + length - start)
        yield relay("read", {"source": source, "offset": start, "length": wanted}, b"")[1]
