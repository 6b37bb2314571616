"""HTTP/1.1 on a connected socket. `http.client` spends more on a small file than all other work on it."""

from __future__ import annotations

import re
import socket
from typing import Iterable

_BUFFER_BYTES = 64 << 10
_MAX_HEADERS = 200
_STATUS = re.compile(rb"HTTP/1\.([01]) +(\d{3}) ?([^\r\n]*)")
_CHUNK_SIZE = re.compile(rb"[0-9a-fA-F]+")
_BLANK_LINES = (b"\r\n", b"\n")


class ProtocolError(Exception):
    """The server's reply is cut short or malformed."""


class Headers:
    """Names are compared in any case."""

    def __init__(self, by_lower_name: dict[str, str]) -> None:
        self._values = by_lower_name

    def get(self, name: str, default: str = "") -> str:
        return self._values.get(name.lower(), default)

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._values


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._reader = connected, connected.makefile("rb", _BUFFER_BYTES)

    def send(self, head: bytes, body: Iterable[bytes]) -> None:
        """Small blocks are gathered, so that a small request takes one system call."""
        gathered = head
        for block in body:
            if len(gathered) + len(block) > 2 * _BUFFER_BYTES:
                self._socket.sendall(gathered)
                gathered = b""
            gathered += block
        self._socket.sendall(gathered)

    def line(self) -> bytes:
        line = self._reader.readline(_BUFFER_BYTES)
        if line[-1:] != b"\n":
            raise ProtocolError("the reply stopped short")
        return line

    def read(self, size: int) -> bytes:
        block: bytes | None = self._reader.read(size)
        if block is None:  # The kernel's own timeout.
            raise ProtocolError("timed out")
        return block

    def fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        for _ in range(_MAX_HEADERS):
            line = self.line()
            if line in _BLANK_LINES:
                return fields
            name, _colon, value = line.decode("latin-1").partition(":")
            fields[name.lower()] = value.strip(" \t\r\n")
        raise ProtocolError("too many headers")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


class Response:
    def __init__(self, connection: Connection, method: str) -> None:
        self._connection = connection
        while True:
            opening = _STATUS.match(connection.line())
            if opening is None:
                raise ProtocolError("the reply is not HTTP")
            self.status, fields = int(opening[2]), connection.fields()
            if self.status >= 200:
                break
        self.reason, self.headers = opening[3].decode("latin-1").strip(), Headers(fields)
        self._lasts = opening[1] == b"1" and "close" not in fields.get("connection", "").lower()
        #: How much of the body is still to be read, if the server has said.
        self.length: int | None = None
        self._left_of_chunk: int | None = None
        if method == "HEAD" or self.status in (204, 304):
            self.length = 0
        elif "chunked" in fields.get("transfer-encoding", "").lower():
            self._left_of_chunk = 0
        elif "content-length" in fields:
            if not fields["content-length"].isdecimal():
                raise ProtocolError("the reply's length is not a number")
            self.length = int(fields["content-length"])

    @property
    def frees_connection(self) -> bool:
        return self._lasts and self.length == 0

    def read(self, most: int | None = None) -> bytes:
        """The whole body, or up to `most` bytes of it and nothing at its end. Raises if it is cut short."""
        if most is None:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        if self.length == 0:
            return b""
        if self.length is None:
            return self._connection.read(most) if self._left_of_chunk is None else self._read_chunk(most)
        block = self._connection.read(min(most, self.length))
        if not block:
            raise ProtocolError(f"the connection closed {self.length} bytes early")
        self.length -= len(block)
        return block

    def _read_chunk(self, most: int) -> bytes:
        if not self._left_of_chunk:
            size = _CHUNK_SIZE.match(self._connection.line())
            if size is None:
                raise ProtocolError("a chunk has no size")
            self._left_of_chunk = int(size[0], 16)
        if not self._left_of_chunk:
            self._connection.fields()
            self.length = 0
            return b""
        block = self._connection.read(min(most, self._left_of_chunk))
        self._left_of_chunk -= len(block)
        if not block or not (self._left_of_chunk or self._connection.line() in _BLANK_LINES):
            raise ProtocolError("a chunk is not of its stated size")
        return block
