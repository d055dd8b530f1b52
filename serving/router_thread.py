"""The router on a thread of its own, so that its network holds up neither other requests nor a deadline."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any

from effort_router.core.episode import Decision

Question = Callable[[], Awaitable[Decision]]


class RouterThread:
    def __init__(self, at_once: int) -> None:
        self._room = asyncio.Semaphore(at_once)
        self._background: set[asyncio.Task[None]] = set()
        self._loop: asyncio.AbstractEventLoop

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """It ends only once the network has finished its pass: torch aborts a process that exits during one."""
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = runner.get_loop()

        def run() -> None:
            with runner:
                self._loop.run_forever()

        thread = Thread(target=run, name="router")
        thread.start()
        try:
            yield
            await asyncio.gather(*self._background)
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            await asyncio.to_thread(thread.join)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """For work that no request waits for, but that the end of `running` does."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def run(self, question: Question, deadline: float) -> tuple[Decision, float]:
        """The decision and the seconds that it took, or TimeoutError at the deadline.

        A decision that has begun cannot be stopped, so only a few begin at once. One that has queued for half of its
        time is given up: in an overload every decision would otherwise begin too late to be of use.
        """
        start = time.perf_counter()
        async with asyncio.timeout(deadline / 2):
            await self._room.acquire()
        work = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_timed(question), self._loop))
        work.add_done_callback(self._finished)
        if not (await asyncio.wait([work], timeout=start + deadline - time.perf_counter()))[0]:
            raise TimeoutError
        return work.result()

    def _finished(self, work: asyncio.Future[tuple[Decision, float]]) -> None:
        self._room.release()
        if not work.cancelled():
            work.exception()  # or asyncio would print the failure of a decision that nobody waits for


async def _timed(question: Question) -> tuple[Decision, float]:
    start = time.perf_counter()
    return await question(), time.perf_counter() - start
