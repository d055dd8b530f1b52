"""What to deploy, chosen on validation tasks alone."""

import math
from dataclasses import dataclass

import numpy as np

from effort_router.core.config.training import BaselineConfig
from effort_router.eval.outcomes import FIXED, Outcomes

CONFIDENCE = 0.95
Z = 1.645  # one-sided, for a single bound
DRAWS = 20_000


def critical_value(figures: np.ndarray) -> float:
    """The standard errors within which the means of all columns of `figures` [tasks, points] lie at once, one-sided.

    Of many points one would pass a single bound by luck. Neighbours move together, so Bonferroni would ask too much.
    """
    figures = np.unique(figures[:, figures.std(0) > 0], axis=1)
    if figures.shape[1] < 2:
        return Z
    correlation = np.corrcoef(figures.T)
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(correlation)), correlation, DRAWS, check_valid="ignore", method="eigh"
    )
    return max(float(np.quantile(draws.max(1), CONFIDENCE)), Z)


def _padded(differences: np.ndarray) -> np.ndarray:
    """With one win and one loss added, so that a few tasks with no disagreement prove nothing."""
    win = np.ones_like(differences[:1])
    return np.concatenate([differences, win, -win])


def _upper_bound(figures: np.ndarray, z: float) -> np.ndarray:
    return figures.mean(0) + z * figures.std(0, ddof=1) / math.sqrt(len(figures))


def loss_bound(differences: np.ndarray, z: float = Z) -> float:
    """A one-sided bound on the success lost, from each task's success minus the baseline's."""
    return float(_upper_bound(-_padded(differences), z))


def tasks_needed(differences: np.ndarray, tolerance: float, z: float = Z) -> int | None:
    """About how many tasks like these would bring the bound within `tolerance`; None if no number would."""
    margin = tolerance + differences.mean()
    if margin <= 0:
        return None
    spread = z**2 * float(differences.var())
    # Solves z² (variance / n + 2 / n²) = margin², where the 2 is the added win and loss.
    return math.ceil((spread + math.sqrt(spread**2 + 8 * (z * margin) ** 2)) / (2 * margin**2))


def cheapest_safe_point(routed: np.ndarray, baseline: np.ndarray, tolerance: float) -> tuple[int | None, int | None]:
    """Of `routed` [tasks, points, 2], the cheapest point that saves money with its loss bound within `tolerance`.

    Where there is none, gives instead how many more tasks the most promising point would need.
    """
    cost = routed[:, :, 0].mean(0)
    differences = routed[:, :, 1] - baseline[:, 1:2]
    cheaper = [int(point) for point in cost.argsort(kind="stable") if cost[point] < baseline[:, 0].mean()]
    z = critical_value(_padded(differences[:, cheaper]))
    for point in cheaper:
        if loss_bound(differences[:, point], z) <= tolerance:
            return point, None
    needed = [count for point in cheaper if (count := tasks_needed(differences[:, point], tolerance, z))]
    return None, max(min(needed) - len(routed), 1) if needed else None


def best_point_within(routed: np.ndarray, usd_per_task: float) -> int | None:
    """The most successful point whose bound on mean cost is within the budget. Of equals, the cheapest."""
    cost, success = routed[:, :, 0], routed[:, :, 1].mean(0)
    fitting = np.flatnonzero(_upper_bound(cost, critical_value(cost)) <= usd_per_task * (1 + 1e-9))
    return min(fitting.tolist(), key=lambda point: (-success[point], cost[:, point].mean()), default=None)


@dataclass(frozen=True)
class Chosen:
    """One of the router's points, or else a fixed level."""

    point: int | None
    level: int | None
    more_tasks: int | None = None  # about how many more might show a point to be safe
    within_budget: bool = True


def choose_point(routed: np.ndarray, fixed: np.ndarray, baseline: int, config: BaselineConfig) -> Chosen:
    """What the user's budget picks, or else their tolerance. Rows are validation tasks' cost and success."""
    if config.usd_per_task is None:
        point, more_tasks = cheapest_safe_point(routed, fixed[:, baseline], config.tolerance)
        return Chosen(point, baseline if point is None else None, more_tasks)
    levels = fixed.shape[1]
    best = best_point_within(np.concatenate([fixed[:, :, :2], routed[:, :, :2]], axis=1), config.usd_per_task)
    if best is None:
        return Chosen(None, int(fixed[:, :, 0].mean(0).argmin()), within_budget=False)
    return Chosen(None, best) if best < levels else Chosen(best - levels, None)


@dataclass(frozen=True)
class Pick:
    """Point `point` of router `name`, or of the fixed levels."""

    name: str
    point: int
    more_tasks: int | None = None
    within_budget: bool = True


def pick(validation: Outcomes, routers: list[str], config: BaselineConfig) -> Pick:
    """All candidates are calibrated together, so that none passes by the luck of many. Ties go to a fixed level."""
    tables = {FIXED: validation.fixed} | {name: validation.curves[name] for name in routers}
    candidates = [(name, point) for name, table in tables.items() for point in range(table.shape[1])]
    joined = np.concatenate(list(tables.values()), axis=1)
    chosen = choose_point(joined, validation.fixed, validation.levels.index(validation.baseline), config)
    name, point = (FIXED, chosen.level or 0) if chosen.point is None else candidates[chosen.point]
    return Pick(name, point, chosen.more_tasks, chosen.within_budget)
