"""One end of a player's stream: frames of any size over messages of a bounded size."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from google.protobuf.message import DecodeError

from copac.common import limits, pb
from copac.common.errors import MalformedError, require
from copac.common.protocol.envelope import rows_in


class FrameLink:
    """Sends and receives whole frames, cutting a large one into acknowledged chunks."""

    def __init__(
        self, incoming: AsyncIterator[pb.Frame], write: Callable[[pb.Frame], Awaitable[object]]
    ) -> None:
        self._incoming = incoming
        self._write = write
        self._writing = asyncio.Lock()  # gRPC allows one write at a time
        self._acknowledged = asyncio.Event()

    async def send(self, frame: pb.Frame) -> None:
        """Sends a frame, from one task at a time. A large one needs another to read `frames`."""
        if frame.ByteSize() <= limits.CHUNK_BYTES:
            await self._put(frame)
            return
        data = frame.SerializeToString()
        for start in range(0, len(data), limits.CHUNK_BYTES):
            end = start + limits.CHUNK_BYTES
            last = end >= len(data)
            chunk = pb.Chunk(data=data[start:end], last=last, rows=rows_in(frame) if last else 0)
            self._acknowledged.clear()
            await self._put(pb.Frame(position=frame.position, job=frame.job, chunk=chunk))
            if not last:
                await self._acknowledged.wait()

    async def frames(self) -> AsyncIterator[pb.Frame]:
        """Yields the frames that arrive, joining their chunks."""
        data = bytearray()
        async for frame in self._incoming:
            require(frame is not None, "a frame cannot be decoded")  # as gRPC's client shows it
            if frame.HasField("ack"):
                self._acknowledged.set()
            elif not frame.HasField("chunk"):
                yield frame
            else:
                data += frame.chunk.data
                require(
                    len(data) <= limits.MESSAGE_BYTES,
                    f"a message passed the limit of {limits.MESSAGE_BYTES} bytes",
                )
                if frame.chunk.last:
                    whole = _join_chunks(data, frame)
                    data = bytearray()
                    yield whole
                else:
                    await self._put(pb.Frame(ack=pb.Ack()))

    async def _put(self, frame: pb.Frame) -> None:
        async with self._writing:
            await self._write(frame)


def _join_chunks(data: bytearray, last: pb.Frame) -> pb.Frame:
    """Decodes a chunked frame, and checks it against what the meter read from its last chunk."""
    try:
        frame = pb.Frame.FromString(bytes(data))
    except DecodeError as error:
        raise MalformedError("chunks do not join into a frame") from error
    as_metered = last.job, last.position, last.chunk.rows
    whole = frame.job, frame.position, rows_in(frame)
    require(whole == as_metered, "a frame differs from what its chunks declared")
    return frame
