"""Sending files to the store while the job may still be changing them.

A file's entry is `{size, sha256, executable}` with `version` if it lies whole at its key, or with `parts`
(`[key, size]` each) for the commit to join. A link's entry is `{link}`.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from functools import partial
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple

from . import layout, sinks, web
from .crc import crc64
from .files import Found, read_blocks
from .parallel import Workers
from .sources import Relay
from .wire import AgentError, Json

PART_BYTES = 16 << 20
# The controller's connection carries a part as one message, and sixteen may be in memory.
_RELAYED_PART_BYTES = 1 << 20
_MAX_PARTS = 10_000
# Callers try again on their next round, so one round need not outlast an outage.
_RETRY_SECONDS = 3


class Outgoing(NamedTuple):
    found: Found
    source: Path
    #: None sends even a small file as a part.
    key: str | None
    parts_folder: str


class _ChangedError(Exception):
    """The job changed or removed the file."""


class Uploader:
    def __init__(self, relay: Relay) -> None:
        self.grant: Json | None = None
        self._relay = relay
        self._workers = Workers()
        #: When the store last took bytes of a file that it did not have yet.
        self.last_progress = 0.0
        #: The key of each part that the store has, by the part's name.
        self._sent_parts: dict[str, str] = {}
        self._contents: set[str] = set()
        self._sender, self._batch = os.urandom(4).hex(), 0

    def close_batch(self, entries: Iterable[Json]) -> Json:
        """Promise never to name a part sent so far unless these entries do. Nothing may be in flight."""
        named = {key for entry in entries for key, _ in entry.get("parts", ())}
        self._sent_parts = {name: key for name, key in self._sent_parts.items() if key in named}
        self._contents.clear()
        self._batch += 1
        return {self._sender: self._batch}

    def put_json(self, key: str, value: object) -> None:
        data = json.dumps(value, separators=(",", ":")).encode()
        self._put(key, lambda: [data], len(data))

    def send(self, files: list[Outgoing], sent: Callable[[Outgoing, Json], None]) -> None:
        """Report each file that arrived. One that changed underfoot is left out."""
        whole = [file for file in files if self._fits_its_key(file)]
        self._workers.run(partial(self._send_whole, file, sent) for file in whole)
        entries: dict[Outgoing, Json] = {}
        try:
            split = (file for file in files if not self._fits_its_key(file))
            self._workers.run(task for file in split for task in self._part_tasks(file, entries))
        finally:
            for file, entry in entries.items():
                if all(layout.part_of(key)[0] in self._sent_parts for key, _ in entry.get("parts", ())):
                    sent(file, entry)

    def _fits_its_key(self, file: Outgoing) -> bool:
        small = file.found.link is None and file.found.size <= self._part_bytes(0)
        return small and file.key is not None and layout.is_portable(file.key)

    def _part_bytes(self, size: int) -> int:
        if self.grant and self.grant.get("relay"):
            return _RELAYED_PART_BYTES
        # Doubling, so that a growing file keeps most of its parts.
        return PART_BYTES << (max(size - 1, 0) // (PART_BYTES * _MAX_PARTS)).bit_length()

    def _send_whole(self, file: Outgoing, sent: Callable[[Outgoing, Json], None]) -> None:
        digest = hashlib.sha256()

        def blocks() -> Iterator[bytes]:
            nonlocal digest
            digest = hashlib.sha256()
            for block in _read(file.source, 0, file.found.size):
                digest.update(block)
                yield block

        try:
            version = self._put(str(file.key), blocks, file.found.size, file.found.executable)
        except _ChangedError:
            return
        self.last_progress = time.monotonic()
        sent(file, {**_entry(file.found, digest.hexdigest()), "version": version})

    def _part_tasks(self, file: Outgoing, entries: dict[Outgoing, Json]) -> Iterator[Callable[[], None]]:
        if file.found.link is not None:
            entries[file] = {"link": file.found.link}
            return
        size, step = file.found.size, self._part_bytes(file.found.size)
        digest, parts = hashlib.sha256(), []
        try:
            for offset in range(0, max(size, 1), step):
                length, crc = min(step, size - offset), 0
                for block in _read(file.source, offset, length):
                    digest.update(block)
                    crc = crc64(block, crc)
                # Named after all bytes up to its end: appending to a file sends only the new parts.
                name = f"{file.parts_folder}{digest.hexdigest()[:32]}-{length}"
                key = self._sent_parts.get(name) or layout.part_key(name, self._sender, self._batch)
                parts.append([key, length])
                if name not in self._sent_parts:
                    yield partial(
                        self._send_part, key, partial(_read, file.source, offset, length, crc), length
                    )
        except _ChangedError:
            return
        entries[file] = {**_entry(file.found, digest.hexdigest()), "parts": parts}

    def _send_part(self, key: str, blocks: Callable[[], Iterable[bytes]], length: int) -> None:
        try:
            self._put(key, blocks, length)
        except _ChangedError:
            return
        name = layout.part_of(key)[0]
        self._sent_parts[name] = key
        # A save that keeps failing may put the same bytes in a new folder each time, and so never give up.
        if (content := name.rpartition("/")[2]) not in self._contents:
            self._contents.add(content)
            self.last_progress = time.monotonic()

    def _put(
        self, key: str, blocks: Callable[[], Iterable[bytes]], size: int, executable: bool = False
    ) -> str:
        def attempt() -> str:
            if self.grant is None:
                raise AgentError("no controller has said where the output goes", permanent=True)
            crc = 0

            def summed() -> Iterator[bytes]:
                nonlocal crc
                for block in blocks():
                    crc = crc64(block, crc)
                    yield block

            receipt = sinks.put(self.grant, key, summed(), size, executable, self._relay)
            if receipt.crc not in (None, crc):
                raise AgentError(f"the store has a different checksum for {key!r}")
            return receipt.version

        return web.retrying(attempt, _RETRY_SECONDS)


def _entry(found: Found, sha256: str) -> Json:
    return {"size": found.size, "sha256": sha256, "executable": found.executable}


def _read(path: Path, offset: int, length: int, expected_crc: int | None = None) -> Iterator[bytes]:
    """Fails before its last block if the bytes are not the expected ones, so that the store keeps nothing."""
    crc = 0
    try:
        for block in read_blocks(path, offset, length):
            length -= len(block)
            if expected_crc is not None:
                crc = crc64(block, crc)
                if not length and crc != expected_crc:
                    raise _ChangedError
            yield block
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, EOFError):
        raise _ChangedError from None
