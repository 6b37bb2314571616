"""Ways to make the service misbehave."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self, TypedDict, Unpack
from urllib.parse import urlsplit

from .errors import OssError


class Effect(Enum):
    REFUSE = auto()
    DISCONNECT = auto()
    DROP_REPLY = auto()
    TRUNCATE = auto()
    CORRUPT = auto()
    WRONG_CRC = auto()
    OMIT_CRC = auto()
    HOLD = auto()


class Scope(TypedDict, total=False):
    """Which requests a fault strikes."""

    operation: str | Collection[str]
    """API names such as ``GetObject``. By default, every operation that the fault can apply to."""
    prefix: str
    """The start of the object key, or of a listing's prefix."""
    times: int | None
    """How many requests: one by default, and ``None`` for all until the fault is cleared."""


@dataclass(eq=False)
class Fault:
    """An armed fault. ``hits`` counts its victims; as a context manager it is cleared on exit."""

    effect: Effect
    operations: Collection[str]
    prefix: str = ""
    times: int | None = 1
    host: str | None = None
    refusal: tuple[str, str, int | None] | None = None
    callback: Callable[[], object] | None = None
    after_bytes: int = 0
    hits: int = 0

    def clear(self) -> None:
        self.times = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.clear()

    def matches(self, operation: str, key: str, host: str) -> bool:
        return (
            (self.times is None or self.hits < self.times)
            and operation in self.operations
            and key.startswith(self.prefix)
            and self.host in (None, host)
        )

    async def run_callback(self) -> None:
        if self.callback:
            # A thread of its own, since held requests would starve the pool that hashes and writes.
            executor = ThreadPoolExecutor(1, "oss-hold")
            finished = executor.submit(self.callback)
            executor.shutdown(wait=False)
            await asyncio.wrap_future(finished)


_UPLOADS = frozenset({"PutObject", "PostObject", "UploadPart"})
_TRANSFERS = _UPLOADS | {"GetObject"}
_CHECKSUMMED = _TRANSFERS | {"HeadObject", "GetObjectMeta", "CopyObject", "CompleteMultipartUpload"}
_BUCKET_QUERIES = frozenset({"GetBucketInfo", "GetBucketLocation"})


class Faults:
    """The switchboard of one service. Its methods may be called from any thread."""

    def __init__(self, operations: Collection[str]) -> None:
        self._operations = frozenset(operations)
        self._armed: list[Fault] = []
        self._lock = threading.Lock()
        self._link_free_at = 0.0
        self.bandwidth: float | None = None
        """Bytes a second, shared by all uploads and downloads."""

    def fail(
        self, code: str = "ServiceUnavailable", status: int | None = None, **scope: Unpack[Scope]
    ) -> Fault:
        """Answer with an error and have no effect. The status defaults to the code's usual one."""
        refusal = (code, "The request failed because of an injected fault.", status)
        return self._arm(Fault(Effect.REFUSE, self._operations, refusal=refusal), scope)

    def deny(self, *operations: str, prefix: str = "") -> Fault:
        """Refuse the operations (or all) until cleared, as a RAM policy that lacks them would."""
        refusal = ("AccessDenied", "You have no right to access this object.", None)
        fault = Fault(Effect.REFUSE, self._operations, prefix, times=None, refusal=refusal)
        return self._arm(fault, {"operation": operations})

    def forbid_public_endpoint(self, endpoint: str | None = None) -> Fault:
        """Refuse data operations until cleared: those sent to the URL ``endpoint``, or all."""
        refusal = ("PublicEndpointForbidden", "Not allowed using the OSS public endpoint.", None)
        host = urlsplit(endpoint).netloc if endpoint else None
        operations = self._operations - _BUCKET_QUERIES
        return self._arm(Fault(Effect.REFUSE, operations, times=None, host=host, refusal=refusal), {})

    def outage(self) -> Fault:
        """Hang up on every new request until cleared."""
        return self._arm(Fault(Effect.DISCONNECT, self._operations, times=None), {})

    def drop_reply(self, **scope: Unpack[Scope]) -> Fault:
        """Carry the request out, then hang up without answering."""
        return self._arm(Fault(Effect.DROP_REPLY, self._operations), scope)

    def truncate(self, **scope: Unpack[Scope]) -> Fault:
        """Hang up half way through a download."""
        return self._arm(Fault(Effect.TRUNCATE, {"GetObject"}), scope)

    def corrupt(self, **scope: Unpack[Scope]) -> Fault:
        """Flip the first byte of a download or an upload in transit."""
        return self._arm(Fault(Effect.CORRUPT, _TRANSFERS), scope)

    def wrong_crc(self, **scope: Unpack[Scope]) -> Fault:
        """Report a checksum that does not match the bytes."""
        return self._arm(Fault(Effect.WRONG_CRC, _CHECKSUMMED), scope)

    def omit_crc(self, **scope: Unpack[Scope]) -> Fault:
        """Leave the checksum header out, as for very old objects."""
        return self._arm(Fault(Effect.OMIT_CRC, _CHECKSUMMED), scope)

    def hold(self, callback: Callable[[], object], after_bytes: int = 0, **scope: Unpack[Scope]) -> Fault:
        """Suspend the request while ``callback`` runs in another thread.

        That happens before the request has any effect or, with ``after_bytes``, at the end of the block
        that brings its transfer to that many bytes. A smaller transfer uses the fault up and is not held.
        """
        operations = _TRANSFERS if after_bytes else self._operations
        return self._arm(Fault(Effect.HOLD, operations, callback=callback, after_bytes=after_bytes), scope)

    def clear(self) -> None:
        """Disarm every fault and lift the bandwidth cap."""
        with self._lock:
            self._armed.clear()
        self.bandwidth = None

    def draw(self, operation: str, key: str, host: str) -> dict[Effect, Fault]:
        """Return the faults that strike a request, or raise the error that stops it."""
        drawn: dict[Effect, Fault] = {}
        with self._lock:
            for fault in self._armed:
                if fault.matches(operation, key, host):
                    drawn.setdefault(fault.effect, fault)
            # A request that never runs must not use up the faults meant for its retry.
            if fatal := drawn.get(Effect.DISCONNECT) or drawn.get(Effect.REFUSE):
                fatal.hits += 1
                raise OssError(*fatal.refusal) if fatal.refusal else ConnectionAbortedError()
            for fault in drawn.values():
                fault.hits += 1
        return drawn

    async def pace(self, size: int) -> None:
        """Wait for ``size`` bytes to pass the shared link."""
        if bandwidth := self.bandwidth:
            now = time.monotonic()
            # The slack lets a transfer make up for oversleeping, so that it does reach the cap.
            self._link_free_at = max(self._link_free_at, now - 0.01) + size / bandwidth
            await asyncio.sleep(self._link_free_at - now)

    def _arm(self, fault: Fault, scope: Scope) -> Fault:
        if operation := scope.get("operation"):
            chosen = {operation} if isinstance(operation, str) else set(operation)
            if unknown := chosen.difference(fault.operations):
                raise ValueError(f"This fault applies to {sorted(fault.operations)}, not {sorted(unknown)}")
            fault.operations = chosen
        fault.prefix = scope.get("prefix", fault.prefix)
        fault.times = scope.get("times", fault.times)
        with self._lock:
            self._armed.append(fault)
        return fault
