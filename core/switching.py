"""What it costs to change level when each level has its own prefix cache."""

from collections.abc import Sequence
from dataclasses import replace

from effort_router.core.ledger import MILLION, Counts, Price


class PrefixCaches:
    """How many prompt tokens of one conversation each level has cached."""

    def __init__(self, levels: int, shared: bool) -> None:
        self.lengths = [0.0] * levels
        self._shared = shared

    def use(self, level: int, prompt_tokens: float) -> None:
        for index in range(len(self.lengths)) if self._shared else [level]:
            self.lengths[index] = prompt_tokens

    def alone(self, level: int, counts: Counts) -> Counts:
        """A call's counts with no more cached than this conversation has cached itself.

        A server's cache is also warmed by other attempts at the same task, which no deployment would have.
        """
        if counts.cached is None:
            return counts
        cached = min(counts.cached, self.lengths[level])
        written = None if counts.written is None else counts.written + counts.cached - cached
        return replace(counts, cached=cached, written=written)


def switching_usd(cached: Sequence[float], prices: Sequence[Price], step: int, mean_steps: float) -> list[float]:
    """Each level's bill for catching up with the warmest cache, spread over the steps expected to remain.

    Charged to one step alone it would forbid most switches that pay. An episode that has outlived the mean is
    still expected to last a third of it.
    """
    if not cached:
        return [0.0] * len(prices)
    remaining = max(mean_steps - step, mean_steps / 3, 1)
    warmest = max(cached)
    rates = [price.for_prompt(warmest) for price in prices]
    return [
        (warmest - length) * (rate.written_input - rate.cached_input) / MILLION / remaining
        for length, rate in zip(cached, rates, strict=True)
    ]
