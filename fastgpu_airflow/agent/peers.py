"""Passing pieces from node to node, over the private network.

Both ends first prove that they know the serving node's token, which only a controller hands out. The asking
node then sends requests, each a JSON line, and gets the pieces back to back, with no round trip between them.
"""

from __future__ import annotations

import hmac
import ipaddress
import json
import os
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, ContextManager, Iterator, Optional

from .crc import crc64
from .pieces import Piece
from .sources import Stream
from .wire import AgentError, Json

#: Gives a piece, None if this node will not have it, and meanwhile calls its last argument every second.
Supplier = Callable[[Json, "list[Any]", Callable[[], None]], ContextManager[Optional[Stream]]]

_SILENCE_SECONDS = 20
_NONCE_BYTES = 32
_BUFFER_BYTES = 256 << 10
# A frame is its kind and two numbers: for data its length, and for the end of a piece its checksums.
_FRAME = struct.Struct("!BQQ")
_DATA, _END, _END_WITH_CLAIM, _LACKING, _WAIT = range(5)


class PeerServer:
    def __init__(self, address: str, supply: Supplier) -> None:
        self._supply, self._token = supply, os.urandom(32)
        parsed = ipaddress.ip_address(address)
        family = socket.AF_INET6 if parsed.version == 6 else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family, backlog=1024)
        #: How others find and trust this node. Pieces travel unencrypted, so not to or from the internet.
        self.card = {"address": address, "port": self._listener.getsockname()[1], "token": None}
        # Without a token the kernel still completes handshakes, which is all that a health check tests.
        if not parsed.is_global:
            self.card["token"] = self._token.hex()
            threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError, AgentError), _Channel(connection) as channel:
            channel.authenticate(self._token, b"server", b"client")
            connection.settimeout(None)
            for request in map(json.loads, channel.reader):
                for wanted in request["pieces"]:
                    with self._supply(request, wanted, channel.beat) as stream:
                        channel.send(stream)
                channel.writer.flush()


class Peer:
    """Another node, connected to on first use."""

    def __init__(self, card: Json, waiting: Callable[[], None]) -> None:
        """`waiting` is called while the other has nothing to send yet, and may raise to give up."""
        self._card, self._waiting = card, waiting
        self._channel: _Channel | None = None
        self._is_usable = card["token"] is not None

    @contextmanager
    def pulling(self, request: Json, pieces: list[Piece]) -> Iterator[Iterator[Stream | None]]:
        """A stream for each piece, to be read to its end, or None for one that the other lacks.

        Raises OSError or AgentError, and after that at once.
        """
        if not self._is_usable:
            raise AgentError("that node has failed before")
        self._is_usable = False
        channel = self._channel or self._connect()
        wanted = [[p.item["path"], p.item["version"], p.number, p.position, p.length] for p in pieces]
        channel.writer.write(json.dumps({**request, "pieces": wanted}).encode() + b"\n")
        channel.writer.flush()
        yield (channel.receive(self._waiting) for _ in pieces)
        self._is_usable = True

    def close(self) -> None:
        if self._channel:
            with suppress(OSError):
                self._channel.close()

    def _connect(self) -> _Channel:
        address = self._card["address"], self._card["port"]
        self._channel = _Channel(socket.create_connection(address, _SILENCE_SECONDS))
        self._channel.authenticate(bytes.fromhex(self._card["token"]), b"client", b"server")
        return self._channel


class _Channel(ExitStack):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self.enter_context(connection)
        connection.settimeout(_SILENCE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = connection.makefile("rb", _BUFFER_BYTES)
        self.writer = connection.makefile("wb", _BUFFER_BYTES)
        self.push(self.reader)
        self.push(self.writer)

    def authenticate(self, token: bytes, role: bytes, other_role: bytes) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        challenge = self._exchange(nonce)
        proof = self._exchange(hmac.digest(token, role + challenge + nonce, "sha256"))
        if not hmac.compare_digest(proof, hmac.digest(token, other_role + nonce + challenge, "sha256")):
            raise AgentError("the other side is not a node of this cluster")

    def beat(self) -> None:
        self.writer.write(_FRAME.pack(_WAIT, 0, 0))
        self.writer.flush()

    def send(self, stream: Stream | None) -> None:
        if stream is None:
            self.writer.write(_FRAME.pack(_LACKING, 0, 0))
            return
        crc = 0
        for block in stream.blocks:
            if stream.own_crc is None:
                crc = crc64(block, crc)
            self.writer.write(_FRAME.pack(_DATA, len(block), 0))
            self.writer.write(block)
        kind = _END if stream.claimed_crc is None else _END_WITH_CLAIM
        self.writer.write(_FRAME.pack(kind, stream.own_crc or crc, stream.claimed_crc or 0))

    def receive(self, waiting: Callable[[], None]) -> Stream | None:
        while (frame := self._frame())[0] == _WAIT:
            waiting()
        if frame[0] == _LACKING:
            return None

        def blocks(kind: int, first: int, second: int) -> Iterator[bytes]:
            while kind == _DATA:
                yield self._read(first)
                kind, first, second = self._frame()
            stream.own_crc, stream.claimed_crc = first, second if kind == _END_WITH_CLAIM else None

        stream = Stream(blocks(*frame))
        return stream

    def _exchange(self, data: bytes) -> bytes:
        self.writer.write(data)
        self.writer.flush()
        return self._read(len(data))

    def _frame(self) -> tuple[int, int, int]:
        return _FRAME.unpack(self._read(_FRAME.size))

    def _read(self, length: int) -> bytes:
        data = self.reader.read(length)
        if len(data) < length:
            raise AgentError("the other node hung up")
        return data
