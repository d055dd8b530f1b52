"""Lift over the fixed levels, and paired intervals. Points are rows of (cost, success)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


def upper_hull(points: np.ndarray) -> np.ndarray:
    """The corners of the best random mix of the points. It ends at the most successful: more cost buys nothing."""
    hull: list[tuple[float, float]] = []
    for cost, success in sorted(points.tolist(), key=lambda point: (point[0], -point[1])):
        if hull and success <= hull[-1][1]:
            continue
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (cost - x0) > (success - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((cost, success))
    return np.array(hull)


def lift(fixed: np.ndarray, routed: np.ndarray) -> float:
    """Mean success above the fixed levels' hull at equal cost, from the cheapest fixed level to the dearest.

    The router's points are joined as they fall, not by their own hull, which would keep only the lucky ones.
    Beyond them the curve runs to the hull's ends, as mixing the router with that fixed level would.
    """
    hull = upper_hull(fixed)
    low, high = fixed[:, 0].min(), fixed[:, 0].max()
    if low == high:
        return 0.0
    curve = routed[np.lexsort((routed[:, 1], routed[:, 0]))]
    if curve[0, 0] > low:
        curve = np.vstack([hull[0], curve])
    if curve[-1, 0] < high:
        curve = np.vstack([curve, [high, hull[-1, 1]]])
    edges = np.unique(np.clip(np.concatenate([hull[:, 0], curve[:, 0], [high]]), low, high))
    middles = (edges[1:] + edges[:-1]) / 2  # both lines are straight between edges, so this is exact
    gap = np.interp(middles, *curve.T) - np.interp(middles, *hull.T)
    return float(gap @ np.diff(edges) / (high - low))


def bootstrap(
    figure: Callable[[np.ndarray], float], outcomes: np.ndarray, clusters: Sequence[str], resamples: int, seed: int
) -> Estimate:
    """`figure` of the mean of `outcomes` [tasks, ...]. Whole clusters are resampled, the same for every router."""
    names, cluster_of = np.unique(clusters, return_inverse=True)
    rng = np.random.default_rng(seed)
    flat = outcomes.reshape(len(outcomes), -1)
    figures = []
    for _ in range(resamples):
        weights = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[cluster_of]
        figures.append(figure((weights @ flat / weights.sum()).reshape(outcomes.shape[1:])))
    low, high = np.quantile(figures, [0.025, 0.975])
    return Estimate(float(figure(outcomes.mean(axis=0))), float(low), float(high))
