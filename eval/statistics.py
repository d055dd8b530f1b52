"""Lift, APGR, saving at equal success, pass^k, and paired intervals.

A point is a row of cost and success. A full row goes on with the backbone's cost and each level's share of the steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import ndtr, stdtrit

COST, SUCCESS, BACKBONE_COST, SHARES = 0, 1, 2, slice(3, None)
CHUNK = 100  # resamples that are averaged at once


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


def _envelope(points: np.ndarray) -> np.ndarray:
    """The corners of the best random mix of the points, at each cost from the cheapest to the dearest."""
    corners: list[tuple[float, float]] = []
    for cost, success in sorted(points[:, :2].tolist(), key=lambda point: (point[0], -point[1])):
        if corners and cost == corners[-1][0]:
            continue
        while len(corners) > 1:
            (x0, y0), (x1, y1) = corners[-2:]
            if (y1 - y0) * (cost - x0) > (success - y0) * (x1 - x0):
                break
            corners.pop()
        corners.append((cost, success))
    return np.array(corners)


def upper_hull(points: np.ndarray) -> np.ndarray:
    """The best random mix of the points. It ends at the most successful: more cost buys nothing."""
    corners = _envelope(points)
    return corners[: corners[:, SUCCESS].argmax() + 1]


def mix_success(fixed: np.ndarray, cost: float) -> float:
    """The success of the best random mix of fixed levels that costs no more than `cost`."""
    return float(np.interp(cost, *upper_hull(fixed).T))


def _by_cost(points: np.ndarray) -> np.ndarray:
    return points[np.lexsort((points[:, SUCCESS], points[:, COST])), :2]


def lift(fixed: np.ndarray, routed: np.ndarray) -> float:
    """Mean success above the fixed levels' hull at equal cost, from the cheapest fixed level to the dearest.

    The router's points are joined as they fall, not by their own hull, which would keep only the lucky ones.
    Beyond them the curve is the best mix of its end point with the hull, so a copy of a hull level has no lift.
    """
    hull = upper_hull(fixed)
    low, high = fixed[:, 0].min(), fixed[:, 0].max()
    if low == high:
        return 0.0
    curve = _by_cost(routed)
    mixes = np.vstack([hull, [high, hull[-1, SUCCESS]]])
    below = _envelope(np.vstack([mixes[mixes[:, COST] < curve[0, COST]], curve[0]]))
    above = _envelope(np.vstack([curve[-1], mixes[mixes[:, COST] > curve[-1, COST]]]))
    curve = np.vstack([below[:-1], curve, above[1:]])
    edges = np.unique(np.clip(np.concatenate([hull[:, 0], curve[:, 0], [high]]), low, high))
    middles = (edges[1:] + edges[:-1]) / 2  # both lines are straight between edges, so this is exact
    gap = np.interp(middles, *curve.T) - np.interp(middles, *hull.T)
    return float(gap @ np.diff(edges) / (high - low))


def apgr(fixed: np.ndarray, routed: np.ndarray) -> float:
    """RouteLLM's average performance gap recovered, from full rows: the area under success against the share of
    strong calls, scaled so that the weak level is 0 and the strong one 1. A random mix of the two gets 0.5.

    The weak level is the first and the strong one the last. A level between them counts as part of a strong call, in
    proportion to its cost. NaN where the strong level is no better or no dearer.
    """
    (low, weak), (high, strong) = fixed[0, :2], fixed[-1, :2]
    if strong <= weak or high <= low:
        return math.nan
    shares = routed[:, SHARES] @ np.clip((fixed[:, COST] - low) / (high - low), 0, 1)
    share, success = np.vstack([[0, weak], _by_cost(np.column_stack([shares, routed[:, SUCCESS]])), [1, strong]]).T
    return float((np.trapezoid(success, share) - weak) / (strong - weak))


def saving(point: np.ndarray, baseline: np.ndarray) -> float:
    return float(1 - point[COST] / baseline[COST]) if baseline[COST] else 0.0


def saving_at_equal_success(baseline: np.ndarray, routed: np.ndarray) -> float:
    """The share of the baseline's cost that is saved where the router's curve first reaches its success."""
    curve = np.vstack([_by_cost(routed[routed[:, COST] < baseline[COST]]), baseline[:2]])
    first = int(np.argmax(curve[:, SUCCESS] >= baseline[SUCCESS] - 1e-12))
    crossing = curve[max(first - 1, 0) : first + 1]
    return saving(np.interp([baseline[SUCCESS]], crossing[:, SUCCESS], crossing[:, COST]), baseline)


def pass_k(successes: Sequence[Sequence[bool]], k: int) -> float:
    """pass^k: the chance that k trials of a task all succeed, from the trials of each task that has that many."""
    return fmean(math.comb(sum(trials), k) / math.comb(len(trials), k) for trials in successes if len(trials) >= k)


def bootstrap(
    figure: Callable[[np.ndarray], float], outcomes: np.ndarray, clusters: Sequence[str], resamples: int, seed: int
) -> Estimate:
    """`figure` of the mean of `outcomes` [tasks, ...]. Whole clusters are resampled, the same for every router.

    Plain percentiles are too narrow on few clusters, so they are widened as Student's t widens a normal interval.
    The interval is NaN if the figure is undefined in any resample.
    """
    names, cluster_of = np.unique(clusters, return_inverse=True)
    count, rng = len(names), np.random.default_rng(seed)
    flat = outcomes.reshape(len(outcomes), -1)
    figures: list[float] = []
    for done in range(0, resamples, CHUNK):
        drawn = rng.integers(count, size=(min(CHUNK, resamples - done), count))
        weights = np.array([np.bincount(each, minlength=count) for each in drawn], float)[:, cluster_of]
        means = weights @ flat / weights.sum(1, keepdims=True)
        figures += map(figure, means.reshape(-1, *outcomes.shape[1:]))
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025)) if count > 1 else 0
    low, high = np.quantile(figures, [tail, 1 - tail])
    return Estimate(float(figure(outcomes.mean(axis=0))), float(low), float(high))


def against_baseline(
    pairs: np.ndarray, clusters: Sequence[str], resamples: int, seed: int
) -> tuple[Estimate, Estimate]:
    """A policy's saving and its change in success, from `pairs` [tasks, the policy and the baseline, columns].

    A policy near its baseline differs on a handful of tasks, and a resample cannot show what the sample missed. So
    the low ends allow for one more task that is lost and saves nothing, and the high ends for one more that is won
    and saves as much as the dearest task costs.
    """
    pairs = pairs[..., :2]
    usual, dearest = pairs[:, 1, COST].mean(), pairs[:, 1, COST].max()
    lost = [[usual, 0], [usual, 1]]  # the policy's cost and success, then the baseline's
    won = [[0, 1], [dearest, 0]]
    worse, better = np.vstack([pairs, [lost]]), np.vstack([pairs, [won]])

    def estimate(figure: Callable[[np.ndarray], float]) -> Estimate:
        low, high = (bootstrap(figure, table, [*clusters, ""], resamples, seed) for table in (worse, better))
        return Estimate(float(figure(pairs.mean(0))), low.low, high.high)

    return estimate(lambda means: saving(*means)), estimate(lambda means: means[0, SUCCESS] - means[1, SUCCESS])
