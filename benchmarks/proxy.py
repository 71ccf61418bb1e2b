"""A TCP proxy on loopback that counts payload bytes, and can misbehave as networks do."""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Self


class Proxy:
    def __init__(
        self,
        target: int,
        *,
        idle_seconds: float | None = None,
        cut_after: int | None = None,
        bytes_per_second: float | None = None,
        delay: float = 0,
    ) -> None:
        """`cut_after` breaks a connection once, when so many bytes have gone up in all.

        Each way, bytes arrive `delay` seconds late, and hold up none behind them.
        """
        self.up = self.down = self.connections = 0
        self._target = target
        self._idle = idle_seconds
        self._cut_after = cut_after
        self._rate, self._delay = bytes_per_second, delay
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def total(self) -> int:
        return self.up + self.down

    def __enter__(self) -> Self:
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._carry, "127.0.0.1", 0, limit=1 << 20)
        self.port: int = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _carry(self, client: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
        self.connections += 1
        active = time.monotonic()

        async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, up: bool) -> None:
            nonlocal active
            with suppress(OSError):
                while data := await source.read(int(self._rate / 200) if self._rate else 1 << 20):
                    active = time.monotonic()
                    if up and self._cut_after is not None and self.up + len(data) > self._cut_after:
                        sink.write(data[: self._cut_after - self.up])
                        self.up, self._cut_after = self._cut_after, None
                        return
                    self.up += len(data) * up
                    self.down += len(data) * (not up)
                    if self._delay:
                        self._loop.call_later(self._delay, sink.write, data)
                    else:
                        sink.write(data)
                    await sink.drain()
                    if self._rate and len(data) > self._rate / 2000:  # a timer is no finer
                        await asyncio.sleep(len(data) / self._rate)
            await asyncio.sleep(self._delay)

        async def idle() -> None:
            while self._idle is None or time.monotonic() - active < self._idle:
                await asyncio.sleep(0.2)

        writers, tasks = [back], []
        with suppress(OSError, asyncio.CancelledError):
            server, onward = await asyncio.open_connection("127.0.0.1", self._target, limit=1 << 20)
            writers.append(onward)
            work = (pump(client, onward, True), pump(server, back, False), idle())
            tasks = [asyncio.create_task(item) for item in work]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        for writer in writers:
            writer.close()
