"""A budget that cannot be overspent: a call starts only once the most that it could cost is set aside."""

import asyncio
import json
import math
from contextlib import suppress
from dataclasses import dataclass

from effort_router.core.errors import UserError
from effort_router.core.ledger import MILLION, Price
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.messages import Body

LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
TEMPLATE_TOKENS = 256  # what a chat template adds
IMAGE_TOKENS = 8192
LEAST_OUTPUT_TOKENS = 16


class OverBudget(UserError):
    pass


@dataclass(frozen=True)
class Worst:
    """The most that a request could cost."""

    input_usd: float
    output_tokens: int
    usd_per_token: float

    @staticmethod
    def of(body: Body, price: Price) -> "Worst":
        text = json.dumps(body, ensure_ascii=False).encode(errors="replace")  # no token is shorter than a byte
        tokens = len(text) + TEMPLATE_TOKENS + IMAGE_TOKENS * text.count(b'"image_url":')
        output = max(body.get(key, 0) for key in LIMITS)
        return Worst(tokens * max(price.input, price.cached_input) / MILLION, output, price.output / MILLION)

    def usd(self, output_tokens: float) -> float:
        return self.input_usd + output_tokens * self.usd_per_token


@dataclass(frozen=True)
class Hold:
    id: int | None
    output_tokens: int  # fewer than were asked for, where the budget's end covers no more


class Budget:
    def __init__(self, cache: CallCache, limit: float | None) -> None:
        self.limit = limit
        self.pause_at = math.inf  # no call starts once this much is spent
        self._cache = cache
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    @property
    def spent_usd(self) -> float:
        return self._cache.spent_usd

    async def hold(self, worst: Worst) -> Hold:
        """Waits while calls in flight hold the money."""
        async with self._queue:
            while (hold := self._try_to_hold(worst)) is None:
                self._settled.clear()
                with suppress(TimeoutError):  # another process may be the one that settles
                    await asyncio.wait_for(self._settled.wait(), 0.1)
            return hold

    def _try_to_hold(self, worst: Worst) -> Hold | None:
        if self.spent_usd >= self.pause_at:
            raise self.reached()
        if self.limit is None:
            return Hold(None, worst.output_tokens)
        with self._cache.transaction():
            held, tokens = self._cache.held_usd, worst.output_tokens
            free = self.limit - self.spent_usd - held
            if worst.usd(tokens) > free:
                if held:
                    return None
                if worst.usd(min(tokens, LEAST_OUTPUT_TOKENS)) > free:
                    raise self.reached()
                tokens = int((free - worst.input_usd) / worst.usd_per_token)
            return Hold(self._cache.hold(worst.usd(tokens)), tokens)

    def settle(self, hold: Hold, usd: float, keep: tuple[bytes, str] | None) -> None:
        self._cache.settle(hold.id, usd, keep)
        self._settled.set()

    def reached(self) -> OverBudget:
        return OverBudget(
            f"spent ${self.spent_usd:.4g}, and the next call could pass budget_usd={self.limit}. "
            "Finished calls are saved; raise the budget to go on."
        )
