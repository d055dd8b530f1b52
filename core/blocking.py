"""Coroutines for callers that block."""

import asyncio
import weakref
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

Result = TypeVar("Result")


class BlockingRunner:
    """Like `asyncio.run`, but from any thread, also inside a running event loop.

    It keeps its loop between calls, since making one would take a twentieth of a decision's time.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def run(self, work: Awaitable[Result]) -> Result:
        return self._thread.submit(self._run, work).result()

    def _run(self, work: Awaitable[Result]) -> Result:
        try:
            return self._loop.run_until_complete(work)
        finally:
            if unfinished := asyncio.all_tasks(self._loop):
                for task in unfinished:
                    task.cancel()
                self._loop.run_until_complete(asyncio.wait(unfinished))

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        weakref.finalize(self, loop.close)
        return loop
