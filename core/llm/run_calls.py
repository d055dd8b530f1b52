"""What all the servers of one run share: the budget, the saved calls, the slots, and whether the run has stopped."""

import asyncio
from contextlib import suppress

from effort_router.core.errors import UserError
from effort_router.core.llm.budget import Budget
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.llm.saved_calls import SavedCalls
from effort_router.core.llm.unbounded import UnboundedModels
from effort_router.core.progress import note
from effort_router.core.wire.api import Reply

Paid = tuple[Reply, float]  # with what it cost


class RunCalls:
    """With `private`, no error repeats what a server said."""

    def __init__(self, cache: CallCache, budget_usd: float | None, concurrency: int, private: bool) -> None:
        self.budget = Budget(cache, budget_usd)
        self.saved = SavedCalls(cache)
        self.unbounded = UnboundedModels(cache)
        self.slots = asyncio.Semaphore(concurrency)
        self.private = private
        self.in_flight: dict[bytes, asyncio.Task[Paid]] = {}
        self.worth_usd = 0.0  # of the replies given so far, cached ones included
        self._why_stopped = ""
        self._stopped = asyncio.Event()
        self._noted: set[str] = set()

    def stop(self, why: str) -> None:
        """No more calls are sent, to any server."""
        self._why_stopped = self._why_stopped or why
        self._stopped.set()

    @property
    def has_stopped(self) -> bool:
        return self._stopped.is_set()

    def check_running(self) -> None:
        if self.has_stopped:
            raise UserError(self._why_stopped)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)
        self.check_running()

    async def drain(self) -> None:
        """Starts no more calls, and waits for those that are being paid for."""
        self.stop("the run has ended")
        await asyncio.gather(*self.in_flight.values(), return_exceptions=True)

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            note(text)
