"""The labelling rules, and lazy replay: which level to sample next, until no further sample could change the label.

Levels are numbered from the cheapest. A sample that gave no verdict counts in no match rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from effort_router.core.config.labelling import LabelConfig
from effort_router.core.ledger import Counts
from effort_router.core.messages import Message

Verdict = Literal["match", "wrong", "truncated", "failed", "unreadable"]


@dataclass(frozen=True, slots=True)
class Sample:
    verdict: Verdict
    counts: Counts | None  # None where the call failed
    thinking: int = 0  # characters
    said: Message | None = None  # kept only where the sample can stand for a draft


Grid = list[list[Sample]]  # each level's samples at one step, in the order of their seeds


def tally(samples: Sequence[Sample]) -> tuple[int, int]:
    """Matches, and samples with a verdict."""
    verdicts = [sample.verdict for sample in samples]
    return verdicts.count("match"), verdicts.count("match") + verdicts.count("wrong")


def label_of(rates: Sequence[float], config: LabelConfig) -> int | None:
    """The lowest level that matches more often than not (`majority`), or that matches most (`unanimous`)."""
    if config.rule == "majority":
        return next((level for level, rate in enumerate(rates) if rate > 0.5), None)
    best = max(rates)
    return rates.index(best) if best > (0 if config.keep_unreliable else 0.5) else None


def _rate(samples: Sequence[Sample], config: LabelConfig, rest_match: bool) -> float:
    """The level's match rate if the samples still to be drawn all match, or all do not."""
    matches, judged = tally(samples)
    rest = config.samples - len(samples)
    return (matches + rest * rest_match) / max(judged + rest, 1)


def leading_label(grid: Grid, config: LabelConfig) -> int | None:
    """The label if every sample still to be drawn matches. Once `next_level` is None, it is the label."""
    return label_of([_rate(samples, config, rest_match=True) for samples in grid], config)


def next_level(grid: Grid, config: LabelConfig) -> int | None:
    """The leader, unless it would still lead were all its remaining samples wrong and every other level's right."""
    if (leader := leading_label(grid, config)) is None:
        return None
    at_worst = [_rate(samples, config, rest_match=level != leader) for level, samples in enumerate(grid)]
    return None if label_of(at_worst, config) == leader else leader


def lazy_part(grid: Grid, config: LabelConfig) -> Grid:
    """The samples of a full grid that lazy replay would have drawn."""
    drawn: Grid = [[] for _ in grid]
    while (level := next_level(drawn, config)) is not None:
        drawn[level].append(grid[level][len(drawn[level])])
    return drawn


def output_tokens(grids: Sequence[Grid]) -> float:
    return sum(x.counts.output or 0 for grid in grids for samples in grid for x in samples if x.counts)
