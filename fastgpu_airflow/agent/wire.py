"""Messages between a controller and an agent: two lengths, a JSON object and an optional blob.

Either side may send a request `{id, op, args}`. The other answers `{id, result}` or `{id, error, permanent}`.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Dict

Json = Dict[str, Any]

#: Ends whatever a login script printed before the agent started.
GREETING = b"\n\0fastgpu-agent-1\0\n"
HEADER = struct.Struct("!II")
_MAX_BYTES = 256 << 20


class AgentError(Exception):
    """A failure to report to the other side in these words."""

    def __init__(self, message: str, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


def encode(message: Json, blob: bytes = b"") -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return HEADER.pack(len(text), len(blob)) + text + blob


def lengths(header: bytes) -> tuple[int, int]:
    text_length, blob_length = HEADER.unpack(header)
    if text_length + blob_length > _MAX_BYTES:
        raise ConnectionError("the other side does not speak the agent's protocol")
    return text_length, blob_length


def refusal(request_id: int, error: Exception) -> Json:
    return {"id": request_id, "error": str(error), "permanent": getattr(error, "permanent", False)}
