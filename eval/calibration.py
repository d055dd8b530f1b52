"""Fitting a checkpoint's scores and its operating point to tasks that it was not trained on."""

import math
from dataclasses import replace

import numpy as np

from effort_router.routers.routing import Routing

Z = 1.645  # one-sided 95%
SCALE_PRIOR_SD = 0.3
LEAST_SCALE = 0.1
COST_WEIGHTS = 101


def recalibrate(routing: Routing, logits: np.ndarray, utilities: np.ndarray, mean_utility: np.ndarray) -> Routing:
    """Puts scores back in units of success, from validation steps' `logits` and `utilities` [steps, levels].

    One slope is fitted to the differences between levels, which are what decides, and shrunk towards 1 as far as
    it is uncertain. The offsets come from `mean_utility`, which may include training steps.
    """
    x, y = (each - each.mean(0) for each in (logits, utilities))
    x, y = (each - each.mean(1, keepdims=True) for each in (x, y))
    prior = max(float(y.var()), 1e-12) / SCALE_PRIOR_SD**2
    scale = max(float(((x * y).sum() + prior) / ((x * x).sum() + prior)), LEAST_SCALE)
    routing = replace(routing, scale=scale, offsets=(mean_utility - scale * logits.mean(0)).tolist())
    return replace(routing, cost_weights=_even_cost_weights(routing, routing.scores(logits)))


def _even_cost_weights(routing: Routing, scores: np.ndarray) -> list[float]:
    """Cost weights that spread these steps' expected cost evenly, from all-cheapest to cost being ignored."""
    trained, usd = routing.objective.cost_weight, np.array(routing.objective.step_usd)
    candidates = trained * np.append(np.geomspace(100, 0.01, 1500), 0)
    spend = np.array([usd[(scores - (weight - trained) * usd).argmax(1)].mean() for weight in candidates])
    # Of the weights that route these steps alike, the middle one is the least likely to route new steps otherwise.
    spends, first, count = np.unique(spend, return_index=True, return_counts=True)
    chosen = np.searchsorted(spends, np.linspace(spends[0], spends[-1], COST_WEIGHTS))
    return candidates[(first + count // 2)[chosen]].tolist()


def loss_bound(differences: np.ndarray) -> float:
    """A one-sided 95% bound on the success lost, from each task's success minus the baseline's.

    One win and one loss are added, so that a few tasks with no disagreement prove nothing.
    """
    padded = np.append(differences, [-1, 1])
    return float(-padded.mean() + Z * padded.std(ddof=1) / math.sqrt(len(padded)))


def tasks_needed(differences: np.ndarray, tolerance: float) -> int | None:
    """About how many tasks like these would bring the bound within `tolerance`; None if no number would."""
    margin = tolerance + differences.mean()
    if margin <= 0:
        return None
    spread = Z**2 * float(differences.var())
    # Solves Z² (variance / n + 2 / n²) = margin², where the 2 is the added win and loss.
    return math.ceil((spread + math.sqrt(spread**2 + 8 * (Z * margin) ** 2)) / (2 * margin**2))


def cheapest_safe_point(routed: np.ndarray, baseline: np.ndarray, tolerance: float) -> tuple[int | None, int | None]:
    """Of `routed` [tasks, points, 2], the cheapest point that saves money with its loss bound within `tolerance`.

    Where there is none, gives instead how many more tasks the most promising point would need.
    """
    cost = routed[:, :, 0].mean(0)
    differences = routed[:, :, 1] - baseline[:, 1:]
    cheaper = [int(point) for point in cost.argsort(kind="stable") if cost[point] < baseline[:, 0].mean()]
    for point in cheaper:
        if loss_bound(differences[:, point]) <= tolerance:
            return point, None
    needed = [count for point in cheaper if (count := tasks_needed(differences[:, point], tolerance))]
    return None, max(min(needed) - len(routed), 1) if needed else None
