"""Faults of the trial itself. While there is one, the router is not adopted."""

from collections.abc import Iterator

import numpy as np

from effort_router.eval.abtest.conversations import ARMS, NO_LEVEL, Traffic
from effort_router.eval.abtest.decision import samples
from effort_router.eval.abtest.logs import NO_NAME
from effort_router.eval.abtest.sequences import RATE_SCALE, multiple, rate_difference
from effort_router.eval.abtest.trial import Trial

SPLIT_ALPHA = 0.01
FEWEST_REQUESTS = 20  # in an arm, before its treatment is judged
SMALL_SHARE = 0.05  # of conversations in both arms, of requests in none, or of requests whose level differs
MOST_UNPRICED, UNPRICED_GAP = 0.2, 0.02  # of an arm's conversations, and between the arms
UNSOUND_COSTS = {"unknown_cost", "unplaced_requests"}

Problems = Iterator[tuple[str, str]]


def find_problems(traffic: Traffic, trial: Trial) -> dict[str, str]:
    """Each in words, under its name."""
    rows = trial.conversations
    found = [
        *_wrong_split(rows),
        *_missing_outcomes(rows),
        *_treated_alike(traffic, rows),
        *_crossed(rows),
        *_unknown_costs(rows),
        *_unplaced(traffic, trial),
    ]
    return dict(found)


def _wrong_split(rows: np.ndarray) -> Problems:
    for period in np.unique(rows["period"][~np.isnan(rows["share"])]):
        inside = rows[rows["period"] == period]
        share, routed = inside["share"][0], np.mean(inside["arm"] == "routed")
        variance = (share * (1 - share) + 1 / len(inside)) / len(inside)  # with room for a few at a tiny share
        if abs(routed - share) > multiple(variance, RATE_SCALE, SPLIT_ALPHA) * np.sqrt(variance):
            yield (
                "wrong_split",
                f"The split is wrong: at a share of {share:.3g}, {routed:.1%} of {len(inside):,} conversations were "
                "routed. Look for lines that were filtered out, or an agent that restarts conversations.",
            )


def _lacking(rows: np.ndarray, figure: str) -> tuple[float, float, bool]:
    """The share of each arm whose `figure` is unknown, and whether the two are proven to differ."""
    routed, control = samples(rows, np.isnan(rows[figure]))
    gap = rate_difference(routed, control)
    return routed.mean, control.mean, gap.low > 0 or gap.high < 0


def _missing_outcomes(rows: np.ndarray) -> Problems:
    routed, control, differs = _lacking(rows, "success")
    if differs:
        yield (
            "missing_outcomes",
            f"Outcomes are missing for {routed:.1%} of routed conversations and {control:.1%} of control "
            "ones. The gap may hide failures, so report a conversation that crashed or was given up as failed.",
        )


def _treated_alike(traffic: Traffic, rows: np.ndarray) -> Problems:
    routed, control = (traffic.tally(rows[rows["arm"] == arm]) for arm in ARMS)
    in_routed, in_control = routed.levels.total(), control.levels.total()
    if min(in_routed, in_control) < FEWEST_REQUESTS:
        return
    del routed.fallbacks["tool_loop"]  # which keeps a level that the router chose
    fell_back = routed.fallbacks.total() / in_routed
    levels = routed.levels.keys() - {NO_LEVEL}
    in_common = sum(min(routed.levels[level] / in_routed, control.levels[level] / in_control) for level in levels)
    if fell_back > 0.5:
        yield (
            "treated_alike",
            f"The arms were treated much alike: {fell_back:.0%} of routed requests went on without the router's level, "
            f"most often as `{routed.fallbacks.most_common(1)[0][0]}`. Mend that, and start a new log.",
        )
    elif in_common > 1 - SMALL_SHARE:
        yield (
            "treated_alike",
            f"The arms were treated alike: their levels are the same for {in_common:.0%} of requests. "
            "Try a cheaper operating point, such as `--point likely`.",
        )


def _crossed(rows: np.ndarray) -> Problems:
    if (crossed := rows["crossed"].mean()) > SMALL_SHARE:
        yield (
            "both_arms",
            f"{crossed:.0%} of conversations had requests in both arms, which makes the arms look alike. "
            "Give every replica the same --share.",
        )


def _unknown_costs(rows: np.ndarray) -> Problems:
    routed, control, differs = _lacking(rows, "usd")
    if (differs and abs(routed - control) > UNPRICED_GAP) or max(routed, control) > MOST_UNPRICED:
        yield (
            "unknown_cost",
            f"The cost is unknown for {routed:.0%} of routed conversations and {control:.0%} of control "
            "ones. Give `serve` a --price for each level, and check that replies report their usage.",
        )


def _unplaced(traffic: Traffic, trial: Trial) -> Problems:
    requests = traffic.log.requests
    in_trial = [each.router == trial.router and each.arm in (*ARMS, "unknown") for each in traffic.log.settings]
    counted = np.array(in_trial)[requests["setting"]] & (requests["usd"] != 0)
    unplaced = (counted & (requests["name"] == NO_NAME)).sum() / max(counted.sum(), 1)
    if unplaced > SMALL_SHARE:
        yield (
            "unplaced_requests",
            f"{unplaced:.0%} of requests belong to no conversation, so their cost is in neither arm. "
            "Send all of a conversation's requests to one replica.",
        )
