"""The router on a thread of its own, so that its network holds up neither other requests nor a deadline."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from threading import Thread

from effort_router.core.episode import Decision, Router
from effort_router.core.messages import Message


class RouterThread:
    def __init__(self, deadline: float, at_once: int) -> None:
        self._deadline = deadline
        self._room = asyncio.Semaphore(at_once)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        def run() -> None:
            with self._runner:
                self._loop.run_forever()

        thread = Thread(target=run, name="router", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            await asyncio.to_thread(thread.join, self._deadline)

    async def decide(self, session: Router, messages: list[Message], cached: Sequence[float]) -> tuple[Decision, float]:
        """The decision and the seconds that it took, or TimeoutError at the deadline.

        A decision that has begun cannot be stopped, so only a few begin at once. One that has queued for half of its
        time is given up: in an overload every decision would otherwise begin too late to be of use.
        """
        start = time.perf_counter()
        async with asyncio.timeout(self._deadline / 2):
            await self._room.acquire()
        work = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_timed(session, messages, cached), self._loop))
        work.add_done_callback(self._finished)
        if not (await asyncio.wait([work], timeout=start + self._deadline - time.perf_counter()))[0]:
            raise TimeoutError
        return work.result()

    def _finished(self, work: asyncio.Future[tuple[Decision, float]]) -> None:
        self._room.release()
        if not work.cancelled():
            work.exception()  # or asyncio would print the failure of a decision that nobody waits for


async def _timed(session: Router, messages: list[Message], cached: Sequence[float]) -> tuple[Decision, float]:
    start = time.perf_counter()
    return await session.decide(messages, cached), time.perf_counter() - start
