"""Whether effort has an effect. Servers accept a level and ignore it without a word, so every sign is looked at."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev

from effort_router.core.episode import Rules
from effort_router.core.thinking import thinking_length
from effort_router.core.wire.api import Reply

LEAST_RATIO = 1.2
UNITS = {"output": "output tokens", "reasoning": "reasoning tokens", "thinking": "characters of reasoning"}


@dataclass(frozen=True)
class Signs:
    """What one reply, or the mean of several, shows of the effort that went into it."""

    output: float
    reasoning: float  # tokens, or 0 where the server counts none
    thinking: float  # characters
    truncated: bool = False

    @staticmethod
    def of(reply: Reply) -> "Signs":
        counts = reply.counts
        return Signs(counts.output or 0, counts.reasoning or 0, thinking_length(reply.message), reply.truncated)


ByLevel = Mapping[str, Sequence[Signs]]  # every level's replies to the same prompts, in the same order


def lengths_differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether one level's lengths on the same prompts are a fifth above another's, by more than chance."""
    ratios = [math.log((a + 1) / (b + 1)) for a, b in zip(first, second, strict=True)]
    error = stdev(ratios) / math.sqrt(len(ratios)) if len(ratios) > 1 else 0
    return abs(fmean(ratios)) > max(math.log(LEAST_RATIO), 2 * error)


def _differ(first: Sequence[Signs], second: Sequence[Signs]) -> bool:
    return any(lengths_differ(_lengths(first, sign), _lengths(second, sign)) for sign in UNITS)


def _lengths(replies: Sequence[Signs], sign: str) -> list[float]:
    return [getattr(each, sign) for each in replies]


def lookalikes(rules: Rules, signs: ByLevel) -> list[tuple[str, str]]:
    """The pairs of levels that are one model and that no sign tells apart."""
    return [
        (a.name, b.name)
        for a, b in combinations(rules.levels, 2)
        if a.model == b.model and not _differ(signs[a.name], signs[b.name])
    ]


def mean_lengths(signs: ByLevel) -> str:
    """As `mean output tokens are low 40, high 700`, for each sign that the server gave."""
    lines = []
    for sign, unit in UNITS.items():
        means = {level: fmean(_lengths(replies, sign)) for level, replies in signs.items()}
        if sign == "output" or any(means.values()):
            lines.append(f"mean {unit} are " + ", ".join(f"{level} {mean:,.0f}" for level, mean in means.items()))
    return "; ".join(lines)


def no_effect(rules: Rules, signs: ByLevel) -> str | None:
    """Says so if no two levels differ."""
    if len(lookalikes(rules, signs)) < math.comb(len(rules.levels), 2):
        return None
    cause = (
        "Most replies hit backbone.max_output_tokens, which may hide a difference."
        if fmean(each.truncated for replies in signs.values() for each in replies) > 0.5
        else "The model or its server ignores the levels' parameters; see backbone.levels in the manual."
    )
    return f"effort has no effect: {mean_lengths(signs)}. {cause}"
