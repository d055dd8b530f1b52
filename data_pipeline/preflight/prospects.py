"""What a pilot's few rows say about how much routing could save."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from effort_router.core.records import Evidence

Rows = Sequence[Mapping[str, Evidence]]  # each is one task or step at every level

CONFIDENCE = 0.9999  # nominal: a few rows understate the spread of costs, which have long tails


def _mean_usd(rows: Rows, level: str) -> float:
    return fmean(row[level].usd for row in rows)


def best_level(rows: Rows) -> str:
    """The most successful, and of those the cheapest."""
    return min(rows[0], key=lambda level: (-fmean(row[level].match_rate for row in rows), _mean_usd(rows, level)))


def dearest_rival(rows: Rows) -> str:
    """The dearest level that the best one beats by no more than chance. It may be the best one itself."""
    best = best_level(rows)

    def is_close(level: str) -> bool:
        gaps = [row[best].match_rate - row[level].match_rate for row in rows]
        return len(gaps) < 2 or fmean(gaps) <= 2 * stdev(gaps) / math.sqrt(len(gaps))

    return max(filter(is_close, rows[0]), key=lambda level: _mean_usd(rows, level))


def hindsight_saving(rows: Rows, baseline: str) -> float:
    """From taking, in each row, the cheapest level that did as well as the baseline."""
    least = fmean(min(x.usd for x in row.values() if x.match_rate >= row[baseline].match_rate) for row in rows)
    usd = _mean_usd(rows, baseline)
    return 1 - least / usd if usd else 0


def saving_ceiling(rows: Rows, baseline: str, test_tasks: int) -> float:
    """What no router will be measured to beat: the saving of the cheapest reply every time, right or wrong.

    Hindsight is no ceiling, because a router may give up some success, or make up for it on other tasks. This one
    also allows for the luck of the pilot's rows and of the test tasks, and is rounded up to a whole percent.
    """
    from scipy.special import stdtrit

    least = [min(each.usd for each in row.values()) for row in rows]
    usd = _mean_usd(rows, baseline)
    if not usd:
        return 0
    if len(rows) < 2 or not any(least):
        return 1
    # The standard error of the logarithm of a ratio of means, by the delta method.
    spread = stdev(cheap / fmean(least) - row[baseline].usd / usd for cheap, row in zip(least, rows, strict=True))
    error = spread * math.sqrt(1 / len(rows) + 1 / max(test_tasks, 1))
    lowest_ratio = fmean(least) / usd * math.exp(-stdtrit(len(rows) - 1, CONFIDENCE) * error)
    return math.ceil(round(100 * (1 - lowest_ratio), 6)) / 100
