"""Fitting a checkpoint's scores and its operating point to tasks that it was not trained on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from effort_router.core.config.training import BaselineConfig
from effort_router.routers.routing import Routing

CONFIDENCE = 0.95
Z = 1.645  # one-sided, for a single bound
DRAWS = 20_000
SLOPE_PRIOR_SD = 0.3
SLOPES = (0.1, 10.0)
COST_WEIGHTS = 101


def recalibrate(routing: Routing, logits: np.ndarray, targets: np.ndarray, known: np.ndarray) -> Routing:
    """Puts outputs back on the scale of their `targets`, from validation steps' `logits`; both are [steps, outputs].

    Success and cost get one slope each, held towards 1 as far as it is uncertain. Each level's offsets then make its
    mean prediction that of `known`, the targets of all labelled steps.
    """
    levels, outputs = len(routing.levels), routing.outputs(logits)
    success, cost = slice(levels), slice(levels, 2 * levels)
    centred = outputs - outputs.mean(0)

    def log_odds(slope: float, rates: np.ndarray) -> np.ndarray:
        return _with_mean(slope * centred[:, success], rates.mean(0))

    def surprise(slope: float) -> float:
        rates = targets[:, success]
        odds = log_odds(slope, rates)
        return float(-(rates * log_expit(odds) + (1 - rates) * log_expit(-odds)).sum())

    slope = minimize_scalar(_with_prior(surprise), bounds=SLOPES).x
    x, y = centred[:, cost], targets[:, cost] - targets[:, cost].mean(0)
    prior = y.var() / SLOPE_PRIOR_SD**2
    cost_slope = max(float(((x * y).sum() + prior) / ((x * x).sum() + prior + 1e-12)), 0)
    logs = cost_slope * x + np.log(np.exp(known[:, cost]).mean(0) / np.exp(cost_slope * x).mean(0))

    scales = np.array(routing.scales) * np.repeat([slope, cost_slope, 1], [levels, levels, 1])
    wanted = np.hstack([log_odds(slope, known[:, success]), logs, outputs[:, -1:]])
    return replace(routing, scales=scales.tolist(), offsets=(wanted - scales * logits).mean(0).tolist())


def _with_prior(surprise: Callable[[float], float]) -> Callable[[float], float]:
    return lambda slope: surprise(slope) + (slope - 1) ** 2 / (2 * SLOPE_PRIOR_SD**2)


def _with_mean(odds: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Log-odds [steps, levels], each level's shifted by bisection until its mean chance is its rate."""
    shift, rates = np.zeros(len(rates)), rates.clip(1e-3, 1 - 1e-3)
    for step in (np.abs(odds).max() + 8) * 0.5 ** np.arange(1, 32):
        shift += step * np.sign(rates - expit(odds + shift).mean(0))
    return odds + shift


def even_cost_weights(routing: Routing, logits: np.ndarray) -> list[float]:
    """Cost weights that spread these steps' expected cost evenly, from all-cheapest to cost being ignored."""
    usd, steps = routing.step_usd(logits), np.arange(len(logits))
    candidates = routing.objective.cost_weight * np.append(np.geomspace(100, 0.01, 1500), 0)
    spend = np.array([usd[steps, routing.worth(logits, weight).argmax(1)].mean() for weight in candidates])
    # Of the weights that route these steps alike, the middle one is the least likely to route new steps otherwise.
    spends, first, count = np.unique(spend, return_index=True, return_counts=True)
    chosen = np.searchsorted(spends, np.linspace(spends[0], spends[-1], COST_WEIGHTS))
    return candidates[(first + count // 2)[chosen]].tolist()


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
