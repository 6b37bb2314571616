"""Moves object bytes between socket and disk in bounded memory, applying faults on the way."""

import asyncio
from collections.abc import AsyncIterable

from aiohttp import web

from .call import Call
from .content import BLOCK_SIZE, Content, ContentWriter, Extent
from .errors import OssError
from .faults import Effect

MAX_UPLOAD_SIZE = 5 << 30
# Below this size, doing the work on the event loop is cheaper than handing it to a thread.
_INLINE_SIZE = 64 << 10
_SENDFILE_SIZE = 16 << 20


async def receive_body(call: Call) -> ContentWriter:
    """Store the body of a PUT."""
    size = call.request.content_length
    if size is None and "transfer-encoding" not in call.headers:
        raise OssError("MissingContentLength", "You must provide the Content-Length HTTP header.")
    if size and size > MAX_UPLOAD_SIZE:
        raise _too_large()
    writer = ContentWriter(call.bucket.folder)
    await receive(call, call.request.content.iter_any(), writer, MAX_UPLOAD_SIZE)
    call.check_md5(bytes.fromhex(writer.etag.strip('"')))
    return writer


async def receive(call: Call, chunks: AsyncIterable[bytes], writer: ContentWriter, limit: int) -> None:
    """Write ``chunks``, refusing more than ``limit`` bytes."""
    pending: list[bytes] = []
    written = 0
    async for chunk in chunks:
        pending.append(_in_transit(call, chunk))
        call.record.bytes_moved += len(chunk)
        if call.record.bytes_moved > limit:
            raise _too_large()
        await call.faults.pace(len(chunk))
        await _hold_if_due(call)
        if call.record.bytes_moved - written >= BLOCK_SIZE:
            await _flush(pending, writer)
            written = call.record.bytes_moved
    await _flush(pending, writer)


async def send(call: Call, response: web.StreamResponse, content: Content, span: range) -> None:
    """Send ``response`` with ``span`` of ``content`` as its body."""
    if Effect.DROP_REPLY in call.struck:
        return
    truncated = Effect.TRUNCATE in call.struck
    if truncated:
        span = span[: len(span) // 2]
    call.record.status = response.status
    await response.prepare(call.request)
    # sendfile hands the file to the socket as it is, and uvloop does not have it.
    zero_copy = (
        not call.struck
        and not response.compression
        and isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    )
    for block in content.blocks(span, _block_size(call, zero_copy)):
        await call.faults.pace(block.size)
        call.record.bytes_moved += block.size
        if block.size <= _INLINE_SIZE:
            await response.write(_in_transit(call, block.read()))
        elif zero_copy:
            await _sendfile(call.request, block)
        else:
            await response.write(_in_transit(call, await asyncio.to_thread(block.read)))
        await _hold_if_due(call)
    if truncated:
        raise ConnectionAbortedError


def _block_size(call: Call, zero_copy: bool) -> int:
    if bandwidth := call.faults.bandwidth:
        # Fifty blocks a second keep a capped link smooth, and fair between its users.
        return max(1024, min(int(bandwidth / 50), BLOCK_SIZE))
    if Effect.HOLD in call.struck:
        return _INLINE_SIZE
    return _SENDFILE_SIZE if zero_copy else BLOCK_SIZE


async def _sendfile(request: web.Request, block: Extent) -> None:
    transport = request.transport
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    with block.blob.path.open("rb") as file:
        await asyncio.get_running_loop().sendfile(transport, file, block.offset, block.size)


async def _flush(pending: list[bytes], writer: ContentWriter) -> None:
    block = b"".join(pending)
    pending.clear()
    if len(block) <= _INLINE_SIZE:
        writer.write(block)
    else:
        await asyncio.to_thread(writer.write, block)


def _in_transit(call: Call, data: bytes) -> bytes:
    if data and Effect.CORRUPT in call.struck:
        del call.struck[Effect.CORRUPT]
        return bytes([data[0] ^ 0xFF]) + data[1:]
    return data


async def _hold_if_due(call: Call) -> None:
    hold = call.struck.get(Effect.HOLD)
    if hold and call.record.bytes_moved >= hold.after_bytes:
        del call.struck[Effect.HOLD]
        await hold.run_callback()


def _too_large() -> OssError:
    return OssError("EntityTooLarge", "Your proposed upload exceeds the maximum allowed size.")
