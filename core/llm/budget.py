"""A budget that cannot be overspent: a call starts only once the most that it could cost is set aside."""

import asyncio
import json
import math
from contextlib import suppress
from dataclasses import dataclass

from effort_router.core.errors import UserError
from effort_router.core.ledger import MILLION, Price, dollars
from effort_router.core.llm.call_cache import CallCache, Spending
from effort_router.core.messages import Body
from effort_router.core.wire.params import LIMITS

TEMPLATE_TOKENS = 256  # what a chat template adds
IMAGE_TOKENS = 8192
LEAST_OUTPUT_TOKENS = 16
UNBOUNDED_TOKENS = 65_536  # the least that is set aside for reasoning that a request's limit does not bound


class OverBudget(UserError):
    pass


def limits_in(body: Body) -> dict[str, int]:
    return {name: body[name] for name in LIMITS if name in body}


@dataclass(frozen=True)
class Worst:
    """The most that a request could cost."""

    input_usd: float
    output_tokens: int
    usd_per_token: float
    unbounded_tokens: int = 0  # of reasoning, on top of the request's limit

    @staticmethod
    def of(body: Body, price: Price, unbounded_tokens: int = 0) -> "Worst":
        text = json.dumps(body, ensure_ascii=False).encode(errors="replace")  # no token is shorter than a byte
        images = text.count(b'"image_url":') + text.count(b'"type": "image"')
        tokens = len(text) + TEMPLATE_TOKENS + IMAGE_TOKENS * images
        rates = price.for_prompt(tokens)
        input_usd = tokens * max(rates.input, rates.cached_input, rates.written_input) / MILLION
        return Worst(input_usd, max(limits_in(body).values(), default=0), rates.output / MILLION, unbounded_tokens)

    def usd(self, output_tokens: float) -> float:
        return self.input_usd + (output_tokens + self.unbounded_tokens) * self.usd_per_token


@dataclass(frozen=True)
class Hold:
    id: int
    output_tokens: int  # fewer than were asked for, where the budget's end covers no more


class Budget:
    """The limit covers what was billed, what may have been, and what is held for calls in flight."""

    def __init__(self, cache: CallCache, limit: float | None) -> None:
        self.limit = limit
        self.pause_at = math.inf  # no call starts once this much has been billed
        self._cache = cache
        self._cushions: dict[int, float] = {}  # by hold: kept free in case its model proves unbounded
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    @property
    def spent_usd(self) -> float:
        return self._cache.spending.billed_usd

    @property
    def doubtful_usd(self) -> float:
        return self._cache.spending.doubtful_usd

    @property
    def doubt(self) -> str:
        """What to tell a user whom the budget has cut short, if failed calls had a part in that."""
        if not self.doubtful_usd:
            return ""
        return (
            f"Calls that failed may have been billed, so ${dollars(self.doubtful_usd)} of the budget is kept for them; "
            "if your provider's bill shows that they were not, raise budget_usd by that much."
        )

    async def hold(self, worst: Worst, untried: bool = False) -> Hold:
        """Waits while calls in flight hold the money. An `untried` model may yet pass its limit on output."""
        cushion = UNBOUNDED_TOKENS * worst.usd_per_token if untried else 0
        async with self._queue:
            while (hold := self._try_to_hold(worst, cushion)) is None:
                self._settled.clear()
                with suppress(TimeoutError):  # another process may be the one that settles
                    await asyncio.wait_for(self._settled.wait(), 0.1)
            self._cushions[hold.id] = cushion
            return hold

    def _try_to_hold(self, worst: Worst, cushion: float) -> Hold | None:
        with self._cache.transaction():
            spending, tokens = self._cache.spending, worst.output_tokens
            if spending.billed_usd >= self.pause_at:
                raise self.reached()
            held = self._cache.held_usd + sum(self._cushions.values())
            free = (self.limit or math.inf) - spending.billed_usd - spending.doubtful_usd - held
            # Calls in flight share half of what is left, so that one outage cannot put all of it in doubt.
            if held and held + worst.usd(tokens) + cushion > (held + free) / 2:
                return None
            if worst.usd(min(tokens, LEAST_OUTPUT_TOKENS)) > free:
                raise self.reached(worst.unbounded_tokens)
            if worst.usd(tokens) > free:
                tokens = int((free - worst.usd(0)) / worst.usd_per_token)
            return Hold(self._cache.hold(worst.usd(tokens)), tokens)

    def settle(self, hold: Hold, cost: Spending, keep: tuple[bytes, Body] | None = None) -> None:
        del self._cushions[hold.id]
        self._settled.set()
        try:
            self._cache.settle(hold.id, cost, keep)
        except UserError:
            self.pause_at = 0  # the hold is never released, so no call may wait for it
            raise

    def reached(self, unbounded_tokens: int = 0) -> OverBudget:
        sentences = [f"spent ${dollars(self.spent_usd)}, and the next call could pass budget_usd={self.limit}."]
        if unbounded_tokens:
            sentences.append(
                f"A request's limit may not bound this model's reasoning, so each call needs room for "
                f"{unbounded_tokens:,} more tokens."
            )
        sentences += [self.doubt, "Finished calls are saved; raise the budget to go on."]
        return OverBudget(" ".join(filter(None, sentences)))
