"""Fitting a checkpoint's scores to steps that it was not trained on."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, log_expit

from effort_router.routers.learned.routing import Routing

SLOPE_PRIOR_SD = 0.3
SLOPES = (0.1, 10.0)
COST_WEIGHTS = 101
MOST_STEPS = 3000  # that the cost weights are spread over
WORTHS_AT_ONCE = 500_000


def recalibrate(
    routing: Routing, logits: np.ndarray, targets: np.ndarray, known: np.ndarray, judging: bool = False
) -> Routing:
    """Puts outputs back on the scale of their `targets`, from validation steps' `logits`; both are [steps, outputs].

    Success and cost get one slope each, held towards 1 as far as it is uncertain. Each level's offsets then make its
    mean prediction that of `known`, the targets of all labelled steps. `judging` is for the outputs after a draft.
    """
    levels = len(routing.levels)
    own = slice(-2 * levels, None) if judging else slice(2 * levels)
    outputs = routing.outputs(logits)[:, own]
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

    scales, offsets = np.array(routing.scales), np.array(routing.offsets)
    scales[own] *= np.repeat([slope, cost_slope], levels)
    wanted = np.hstack([log_odds(slope, known[:, success]), logs])
    offsets[own] = (wanted - scales[own] * logits[:, own]).mean(0)
    return replace(routing, scales=scales.tolist(), offsets=offsets.tolist())


def _with_prior(surprise: Callable[[float], float]) -> Callable[[float], float]:
    return lambda slope: surprise(slope) + (slope - 1) ** 2 / (2 * SLOPE_PRIOR_SD**2)


def _with_mean(odds: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Log-odds [steps, levels], each level's shifted until its mean chance is its rate."""

    def excess(shift: float, level_odds: np.ndarray, rate: float) -> float:
        return float(expit(level_odds + shift).mean() - rate)

    reach = np.abs(odds).max() + 8
    levels = zip(odds.T, rates.clip(1e-3, 1 - 1e-3), strict=True)
    return odds + [brentq(excess, -reach, reach, args=level) for level in levels]


def even_cost_weights(worth: Callable[[Any], np.ndarray], usd: np.ndarray, usual: float) -> list[float]:
    """Cost weights that spread some steps' expected cost evenly, from all-cheapest to cost being ignored.

    `usd` is [steps, levels], and so is the `worth` at each of [weights, 1, 1]. `usual` is the training cost weight.
    """
    candidates, steps = usual * np.append(np.geomspace(100, 0.01, 1500), 0), np.arange(len(usd))
    at_once = max(WORTHS_AT_ONCE // usd.size, 1)
    batches = (candidates[start : start + at_once, None, None] for start in range(0, len(candidates), at_once))
    spend = np.concatenate([usd[steps, worth(weights).argmax(-1)].mean(-1) for weights in batches])
    # Of the weights that route these steps alike, the middle one is the least likely to route new steps otherwise.
    spends, first, count = np.unique(spend, return_index=True, return_counts=True)
    chosen = np.searchsorted(spends, np.linspace(spends[0], spends[-1], COST_WEIGHTS))
    return candidates[(first + count // 2)[chosen]].tolist()


def with_cost_range(routing: Routing, logits: np.ndarray, judged: np.ndarray | None = None) -> Routing:
    """`logits` are of steps that the router was not trained on, and `judged` of such steps' drafts."""
    outputs, target, objective = routing.outputs(logits), routing.predicts, routing.objective
    if routing.drafting and judged is not None:  # drafts go on saving at weights where no other choice changes
        after = routing.predictions(judged, judging=True)
        outputs = np.vstack([outputs[:, : after.shape[1]], after])
    outputs = outputs[:: math.ceil(len(outputs) / MOST_STEPS)]
    worth, usd = partial(target.worth, outputs, objective, xp=np), target.step_usd(outputs, objective, np)
    return replace(routing, cost_weights=even_cost_weights(worth, usd, objective.cost_weight))


def spread(weights: int, points: int) -> list[int]:
    """The places of `points` of the cost weights, evenly spaced."""
    return np.linspace(0, weights - 1, points).round().astype(int).tolist()
