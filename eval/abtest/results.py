"""What the logs show. `Results` is also the JSON, where what is unknown is null."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from effort_router.eval.abtest.checks import UNSOUND_COSTS, find_problems
from effort_router.eval.abtest.conversations import ARMS, Traffic
from effort_router.eval.abtest.decision import Comparison, conversations_needed, decide, samples
from effort_router.eval.abtest.logs import NO_NAME
from effort_router.eval.abtest.sequences import NOTHING, Bounds, relative_change
from effort_router.eval.abtest.trial import Trial

RECENT_SECONDS = 7 * 24 * 3600  # over which the traffic is measured


@dataclass(frozen=True)
class Arm:
    """Means are by conversation."""

    conversations: int
    outcomes: int
    priced: int
    requests: float
    success: float | None
    usd: float | None  # backbone and router
    router_usd: float | None
    seconds: float | None  # spent waiting for replies
    seconds_p95: float | None
    levels: dict[str, int]  # this and the rest count requests
    decided: dict[str, int]
    fallbacks: dict[str, int]


@dataclass(frozen=True)
class Difference:
    """Routed against control. It has no bounds while there are too few conversations."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Forecast:
    """What a decision will take, if the difference in success is `assumes`."""

    conversations: int
    seconds: float | None
    assumes: float
    conversations_at_even_split: int | None
    conversations_to_stop: int | None  # if a loss beyond the tolerance, so far unproven, is real


@dataclass(frozen=True)
class Results:
    decision: Literal["adopt", "continue", "stop"]
    tolerance: float
    router: str | None
    shares: list[float]  # in the order that they were first used
    arms: dict[str, Arm]
    success: Difference | None  # as a share of tasks
    confirmed_success: Difference | None  # where a missing outcome counts as a failure
    cost: Difference | None  # this and `latency`: as a share of the control's
    latency: Difference | None
    more: Forecast | None
    problems: dict[str, str]
    left_out: dict[str, int]


def judge(traffic: Traffic, trial: Trial, tolerance: float) -> Results:
    rows = trial.conversations
    problems = find_problems(traffic, trial) if trial.is_split else {}
    compared = rows if trial.is_split else rows[:0]
    comparison = Comparison.of(compared)
    if UNSOUND_COSTS & problems.keys():
        comparison = replace(comparison, costs=(NOTHING, NOTHING))
    success = _difference(comparison.success)

    decision = decide(comparison, tolerance).item()
    if decision == "adopt" and problems:
        decision = "continue"
    can_end = decision == "continue" and not problems and success is not None
    unplaced = int((traffic.log.requests["name"] == NO_NAME).sum())
    present = [arm for arm in (*ARMS, "shadow", "recorded", "unknown") if (rows["arm"] == arm).any()]
    return Results(
        decision=decision,
        tolerance=tolerance,
        router=trial.router,
        shares=list(dict.fromkeys(rows["share"][~np.isnan(rows["share"])].round(3).tolist())),
        arms={arm: _arm(traffic, trial, arm) for arm in present},
        success=success,
        confirmed_success=_difference(comparison.confirmed) if success else None,
        cost=_difference(comparison.cost),
        latency=_difference(relative_change(*samples(compared, compared["seconds"]))),
        more=_forecast(rows, comparison, tolerance) if can_end else None,
        problems=problems,
        left_out=trial.left_out | {"unplaced_requests": unplaced, "torn_lines": len(traffic.log.torn)},
    )


def _arm(traffic: Traffic, trial: Trial, arm: str) -> Arm:
    rows = trial.conversations
    is_inside = rows["arm"] == arm
    inside = rows[is_inside]

    def mean(values: np.ndarray) -> float | None:
        """Weighted as in the differences, where the other arm has anything to compare with."""
        if trial.is_split and (compared := _known(samples(rows, values)[ARMS.index(arm)].mean)) is not None:
            return compared
        known = values[is_inside & ~np.isnan(values)]
        return float(known.mean()) if len(known) else None

    tally = traffic.tally(inside)
    waits = inside["seconds"][~np.isnan(inside["seconds"])]
    return Arm(
        conversations=len(inside),
        outcomes=int((~np.isnan(inside["success"])).sum()),
        priced=int((~np.isnan(inside["usd"])).sum()),
        requests=mean(rows["requests"].astype(float)) or 0,
        success=mean(rows["success"]),
        usd=mean(rows["usd"]),
        router_usd=mean(np.where(np.isnan(rows["usd"]), np.nan, rows["router_usd"])),
        seconds=mean(rows["seconds"]),
        seconds_p95=float(np.quantile(waits, 0.95)) if len(waits) else None,
        levels=dict(tally.levels.most_common()),
        decided=dict(tally.decided.most_common()),
        fallbacks=dict(tally.fallbacks.most_common()),
    )


def _forecast(rows: np.ndarray, comparison: Comparison, tolerance: float) -> Forecast | None:
    """An early estimate is mostly noise, so this assumes the smallest difference in success within the interval."""
    share = rows["share"][-1]
    if np.isnan(share):
        share = np.mean(rows["arm"][rows["period"] == rows["period"][-1]] == "routed")
    success = comparison.success
    assumed = float(np.clip(0, success.low, success.high))

    def needed(share: float, difference: float) -> int | None:
        return conversations_needed(comparison, len(rows), share, tolerance, difference)

    if (more := needed(share, assumed)) is None:
        return None
    recent = rows["start"][rows["start"] > rows["start"][-1] - RECENT_SECONDS]
    seconds_each = np.ptp(recent) / max(len(recent) - 1, 1)
    return Forecast(
        conversations=more,
        seconds=float(more * seconds_each) or None,
        assumes=assumed,
        conversations_at_even_split=needed(0.5, assumed),
        conversations_to_stop=needed(share, success.value) if success.value < -tolerance else None,
    )


def _difference(bounds: Bounds) -> Difference | None:
    return None if np.isnan(bounds.value) else Difference(float(bounds.value), _known(bounds.low), _known(bounds.high))


def _known(number: float) -> float | None:
    return None if np.isnan(number) else float(number)
