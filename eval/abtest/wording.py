"""The results in sentences and tables, for the terminal and the page alike."""

from collections.abc import Callable

from effort_router.core.ledger import dollars
from effort_router.core.text import Table
from effort_router.eval.abtest.conversations import Traffic
from effort_router.eval.abtest.results import Arm, Difference, Forecast, Results
from effort_router.eval.abtest.sequences import FEWEST
from effort_router.eval.abtest.trial import Trial
from effort_router.eval.report.formats import Interval
from effort_router.eval.statistics import Estimate

SPLIT_IT = "restart `effort-router serve` with `--share 0.5`, or less to risk less"
REPORT_OUTCOMES = "Post each conversation's outcome to the proxy, or give a table of them with `--outcomes FILE`."


def verdict(results: Results, is_split: bool) -> list[str]:
    """The decision with its reason, and then what to do."""
    if not is_split:
        return _without_a_split(results)
    success, cost, allowed = results.success, results.cost, _points(results.tolerance)
    if results.decision == "adopt":
        assert cost and cost.high is not None
        return [
            f"Adopt: the router saves {-cost.value:.0%} (at least {-cost.high:.0%}), and any loss in success is "
            f"proven to be within {allowed}.",
            "Restart `effort-router serve` with `--share 1`, or with `--share 0.95` to keep measuring.",
        ]
    if results.decision == "stop":
        if success and success.high is not None and success.high < -results.tolerance:
            reason = f"the router loses {_points(-success.value)} of success, which is proven to be more than {allowed}"
        else:
            assert cost
            reason = f"the router costs {cost.value:.0%} more, with no proven gain in success"
        return [f"Stop: {reason}.", "Restart `effort-router serve` with `--share 0`."]
    return _undecided(results)


def _undecided(results: Results) -> list[str]:
    success, cost = results.success, results.cost
    if results.problems:
        return ["Continue, but mend the trial: as it stands, it cannot show that the router is safe to adopt."]
    if len(results.arms) < 2:
        return ["Continue: only one arm has conversations so far."]
    saving = f"the router saves {-cost.value:.0%}" if cost and (cost.high or 0) < 0 else "no saving is proven yet"
    if success is None:
        lacking = " or ".join(name for name, arm in results.arms.items() if not arm.outcomes) or "comparable"
        return [f"Continue: {saving}, and no {lacking} conversation has an outcome.", REPORT_OUTCOMES]
    if cost and (cost.low or 0) > 0:
        return [
            f"Continue, or choose for yourself: the router gains {_points(success.value)} of success and costs "
            f"{cost.value:.0%} more. Both are proven, so more traffic will not settle it."
        ]
    allowed = _points(results.tolerance)
    if not _is_within(success, results.tolerance):
        reason = f"{saving}, and the loss in success is not yet proven to be within {allowed}"
    elif not _is_within(results.confirmed_success, results.tolerance):
        reason = f"{saving}, and the missing outcomes could still hide a loss of more than {allowed}"
    else:
        reason = f"any loss in success is proven to be within {allowed}, but {saving}"
    return [f"Continue: {reason}.", *_outlook(results.more)]


def _is_within(difference: Difference | None, tolerance: float) -> bool:
    return difference is not None and difference.low is not None and difference.low > -tolerance


def _outlook(more: Forecast | None) -> list[str]:
    if more is None:
        return ["At the present figures no amount of traffic is likely to bring a decision."]
    assumed = "the router loses nothing" if more.assumes == 0 else f"success differs by {_points(more.assumes)}"
    time = f", or {duration(more.seconds)} at the present traffic" if more.seconds else ""
    lines = [f"If {assumed}, a decision takes about {more.conversations:,} more conversations{time}."]
    if (even := more.conversations_at_even_split) and even < 0.8 * more.conversations:
        lines.append(f"With `--share 0.5` it takes about {even:,}.")
    if more.conversations_to_stop and more.conversations_to_stop < more.conversations:
        lines.append(f"If the loss seen so far is real, about {more.conversations_to_stop:,} more will prove it.")
    return lines


def _without_a_split(results: Results) -> list[str]:
    if not results.arms:
        return ["Continue: the logs hold no conversation yet."]
    if "routed" in results.arms:
        lines = [
            "Continue: no conversation was kept as a control, so there is nothing to compare with.",
            f"To test the router, {SPLIT_IT}.",
        ]
    elif shadow := results.arms.get("shadow"):
        choices = f"It would have chosen {_mix(shadow.decided)}." if shadow.decided else "It made no decision."
        lines = [f"Continue: the router ran only as a shadow. {choices}", f"To test it, {SPLIT_IT}."]
    else:
        lines = [
            "Continue: this traffic was recorded without a router.",
            "To train one on it, run `effort-router run logs LOG backbone.model=MODEL budget_usd=20`.",
        ]
    return lines if any(arm.outcomes for arm in results.arms.values()) else [*lines, REPORT_OUTCOMES]


def notes(results: Results, traffic: Traffic, trial: Trial) -> list[str]:
    """What was left out, and what else bears on the figures."""
    log, left_out, rows = traffic.log, results.left_out, trial.conversations
    unpriced = sum(arm.conversations - arm.priced for arm in results.arms.values())
    counted = {
        f"The router was replaced, and only the newest ({results.router}) is judged. Conversations of others": (
            left_out["other_routers"]
        ),
        "Conversations from outside the trial (recorded, shadow or at a share of 1), left out": left_out["not_split"],
        "Latest conversations, left out since some may be under way": left_out["under_way"],
        "Conversations seen in both arms, counted in the one that they began in": int(rows["crossed"].sum()),
        "Conversations of unknown cost, left out of the cost": unpriced,
        "Requests that belong to no conversation, left out": left_out["unplaced_requests"],
        "Requests that were read twice, counted once": log.repeated,
        f"Torn lines, skipped (the first is {log.torn[0] if log.torn else None})": len(log.torn),
    }
    lines = [f"{what}: {count:,}." for what, count in counted.items() if count]
    if trial.is_split and len(set(rows["period"].tolist())) > 1:
        lines.append("The share changed, so the arms are compared within each share, and the means are weighted alike.")
    if trial.is_split and not results.shares:
        lines.append("The log does not state the share, so the split is not checked.")
    if trial.is_too_short:
        lines.append("The log is hardly longer than a conversation, so the costs may include some that are under way.")
    return lines


def arms_table(results: Results) -> Table | None:
    cells: dict[str, Callable[[Arm], str]] = {
        "conversations": lambda arm: f"{arm.conversations:,}",
        "with an outcome": lambda arm: f"{arm.outcomes:,}",
        "success": lambda arm: _written(arm.success, "{:.1%}".format),
        "cost, $": lambda arm: _written(arm.usd, dollars),
        "of it the router's, $": lambda arm: _written(arm.router_usd, dollars),
        "latency, s": lambda arm: _written(arm.seconds, "{:,.2f}".format),
        "95th percentile, s": lambda arm: _written(arm.seconds_p95, "{:,.2f}".format),
        "requests": lambda arm: f"{arm.requests:.1f}",
        "requests that fell back": lambda arm: _of_requests(sum(arm.fallbacks.values()), arm),
    }
    arms = results.arms.values()
    rows = [[name, *map(cell, arms)] for name, cell in cells.items()]
    for level in dict.fromkeys(level for arm in arms for level in arm.levels):
        rows.append([f"sent at {level:.30}", *(_of_requests(arm.levels.get(level, 0), arm) for arm in arms)])
    return Table("By conversation", ["", *results.arms], rows) if arms else None


def differences_table(results: Results) -> Table | None:
    listed = [("success, points", results.success, ""), ("cost", results.cost, "%"), ("latency", results.latency, "%")]
    if results.confirmed_success != results.success:
        listed.insert(1, ("if missing outcomes are failures", results.confirmed_success, ""))
    rows = [[name, _interval(difference, unit)] for name, difference, unit in listed if difference]
    return Table("Routed against control", ["", "difference (90% interval)"], rows) if rows else None


def duration(seconds: float) -> str:
    for unit, length in (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute or two"


def _interval(difference: Difference, unit: str) -> str:
    if difference.low is None or difference.high is None:
        return f"{100 * difference.value:+z.1f}{unit} (needs {FEWEST} in each arm)"
    return Interval(Estimate(difference.value, difference.low, difference.high), unit=unit)


def _points(share: float) -> str:
    number = f"{100 * share:.2g}"
    return f"{float(number):g} point{'' if number == '1' else 's'}"


def _mix(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    return ", ".join(f"{level} for {count / total:.0%}" for level, count in counts.items()) + " of requests"


def _of_requests(count: int, arm: Arm) -> str:
    return f"{count / sum(arm.levels.values()):.0%}"


def _written(number: float | None, write: Callable[[float], str]) -> str:
    return "unknown" if number is None else write(number)
