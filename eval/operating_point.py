"""The three points, or the best one within a budget, chosen on tasks that the router was not fitted to.

A router's points are tested in a fixed order, from the most careful to the cheapest, until one fails. So all the tests
together run the risk of one (Learn then Test, arXiv 2110.01052).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, takewhile

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from effort_router.eval.bounds import is_shown_within, tasks_needed

RISK = 0.05
FIXED_LEVELS_SHARE = 0.1  # of the risk, where a router is tested too
THRIFTY_TOLERANCES = 3
# A point must save this much, and this many standard errors, so that it does not cost more on other tasks.
LEAST_SAVING, SAVING_ERRORS = 0.01, 3


@dataclass(frozen=True)
class Trials:
    """Policies on the same tasks. The arrays are [tasks, policies]."""

    usd: np.ndarray
    losses: np.ndarray  # against the baseline level


@dataclass(frozen=True)
class Pick:
    """A fixed level, or one of the router's points, with what it did on these tasks."""

    is_routed: bool
    index: int
    usd: float
    loss: float = 0.0
    undrafted: "Pick | None" = None  # of a router that drafts: the pick for a caller that makes no drafts
    fallback: int | None = None  # of a router's point: the cheapest level that would also do, if not the baseline


@dataclass(frozen=True)
class Picks:
    points: dict[str, Pick]
    tasks_to_prove_likely: int | None = None  # in all, where `likely` is not `safe` and some number would do


def three_points(fixed: Trials, routed: Trials | None, baseline: int, tolerance: float, risk: float = RISK) -> Picks:
    baseline_usd = fixed.usd[:, baseline]
    stay = Pick(False, baseline, float(baseline_usd.mean()))
    fixed_risk = risk * FIXED_LEVELS_SHARE if routed else risk
    routed_risk = risk - fixed_risk
    proven = [stay, *_proven(fixed, _saving(fixed, baseline_usd, is_routed=False), tolerance, fixed_risk)]
    estimated = _saving(fixed, baseline_usd, is_routed=False)
    if routed:
        curve = _saving(routed, baseline_usd, is_routed=True)
        proven += _proven(routed, curve, tolerance, routed_risk)
        estimated += _smoothed(curve)

    def cheapest(picks: list[Pick]) -> Pick:
        best = min(picks, key=lambda pick: pick.usd)
        level = min((pick for pick in picks if not pick.is_routed), key=lambda pick: pick.usd)
        return replace(best, fallback=level.index) if best.is_routed and level is not stay else best

    def estimated_within(loss: float) -> list[Pick]:
        return [*proven, *(pick for pick in estimated if pick.loss <= loss)]

    safe = cheapest(proven)
    likely = cheapest(estimated_within(tolerance))
    thrifty = cheapest(estimated_within(THRIFTY_TOLERANCES * tolerance))
    needed = None
    if likely.usd < safe.usd:
        trials, its_risk = (routed, routed_risk) if routed and likely.is_routed else (fixed, fixed_risk)
        needed = tasks_needed(trials.losses[:, likely.index], likely.loss, tolerance, its_risk)
    return Picks({"safe": safe, "likely": likely, "thrifty": thrifty}, needed)


def for_no_drafts(
    picks: dict[str, Pick], fixed: Trials, undrafted: Trials, baseline: int, tolerance: float, risk: float
) -> dict[str, Pick]:
    """Each of the router's picks, with one that keeps its promise for a caller who makes no drafts.

    That one is at least as careful, so that such a caller's level is a safe one to fall back on after a draft too.
    """

    def paired(name: str, pick: Pick) -> Pick:
        careful = Trials(undrafted.usd[:, pick.index :], undrafted.losses[:, pick.index :])
        own = three_points(fixed, careful, baseline, tolerance, risk).points[name]
        return replace(pick, undrafted=replace(own, index=own.index + pick.index) if own.is_routed else own)

    return {name: paired(name, pick) if pick.is_routed else pick for name, pick in picks.items()}


def _saving(trials: Trials, baseline_usd: np.ndarray, is_routed: bool) -> list[Pick]:
    """The policies that surely cost less than the baseline, dearest first. Their losses have no say in this."""
    saved = baseline_usd[:, None] - trials.usd
    least = np.maximum(LEAST_SAVING * baseline_usd.mean(), SAVING_ERRORS * saved.std(0) / math.sqrt(len(saved)))
    saves = saved.mean(0) > least
    usd, losses = trials.usd.mean(0), trials.losses.mean(0)
    picks = [Pick(is_routed, int(at), float(usd[at]), float(losses[at])) for at in np.flatnonzero(saves)]
    return sorted(picks, key=lambda pick: -pick.usd)


def _proven(trials: Trials, picks: list[Pick], tolerance: float, risk: float) -> Iterator[Pick]:
    return takewhile(lambda pick: is_shown_within(trials.losses[:, pick.index], tolerance, risk), picks)


def _smoothed(curve: list[Pick]) -> list[Pick]:
    """With losses that only rise as the cost falls, so that a lucky dip far down the curve is not taken."""
    losses = isotonic_regression([pick.loss for pick in curve]).x if curve else []
    return [replace(pick, loss=float(loss)) for pick, loss in zip(curve, losses, strict=True)]


def within_budget(fixed: Trials, routed: Trials | None, usd_per_task: float) -> tuple[Pick, bool]:
    """The most successful policy whose bound on mean cost fits, and True; or else the cheapest level, and False."""
    picks, fitting = [], []
    for is_routed, trials in ((False, fixed), (True, routed)):
        if trials:
            usd, losses = trials.usd.mean(0), trials.losses.mean(0)
            # A router's points rise in cost together, so they count as one more policy.
            errors = ndtri(1 - RISK / (fixed.usd.shape[1] + 1)) * trials.usd.std(0, ddof=1) / math.sqrt(len(trials.usd))
            picks += [Pick(is_routed, at, float(usd[at]), float(losses[at])) for at in range(len(usd))]
            fitting += (usd + errors <= usd_per_task * (1 + 1e-9)).tolist()
    if not any(fitting):
        return min((pick for pick in picks if not pick.is_routed), key=lambda pick: pick.usd), False
    return min(compress(picks, fitting), key=lambda pick: (pick.loss, pick.usd)), True
