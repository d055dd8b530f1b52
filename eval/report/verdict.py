"""The verdict, for someone who pays the bill. It holds no text of the user's but the names of the levels."""

import math
from collections import Counter

from effort_router.core.ledger import dollars
from effort_router.core.splits import FEWEST_TEST_TASKS
from effort_router.core.text import Table
from effort_router.eval.operating_point import THRIFTY_TOLERANCES
from effort_router.eval.report.formats import Interval, per_thousand, percent
from effort_router.eval.results import Deployment, Results
from effort_router.routers.learned.routing import POINTS

DAYS_A_MONTH = 30


def verdict(results: Results) -> list[str]:
    return [today(results), *advice(results)]


def today(results: Results) -> str:
    baseline, unit = results.deployment.baseline_summary, _unit(results)
    cost = f"Today, {_baseline(results)} costs ${per_thousand(baseline.usd)} per 1,000 {unit}"
    if results.measures == "agreement":
        return f"{cost}. Run again, it repeats {baseline.success:.1%} of the logged steps."
    return f"{cost} and solves {baseline.success:.1%} of them."


def points_table(results: Results) -> Table | None:
    if results.too_few or not results.points or not results.bill:
        return None
    volume = results.bill.tasks_per_month

    def row(name: str, point: Deployment) -> list[str]:
        monthly = volume * (point.baseline_summary.usd - point.summary.usd)
        runs = "each fold's" if results.folds else "the router" if point.router else f"always-{point.level}"
        return [
            name,
            runs,
            percent(point.saving),
            Interval(point.loss or point.success_change, "z.1f"),
            f"{monthly:z,.2f}",
        ]

    title = f"On {results.tasks['test']:,} test {_unit(results)}, with 95% intervals; a month has {volume:,}"
    rows = [row(name, results.points[name]) for name in POINTS]
    return Table(title, ["Point", "Runs", "Saving", _loss_heading(results), "$ saved a month"], rows)


def previous_table(results: Results) -> Table | None:
    if not (previous := results.previous):
        return None
    title = f"Beside the earlier router, on {previous.tasks:,} test {_unit(results)} that neither learned from"
    if previous.seen:
        title += f" (it had learned from {previous.seen:,} more)"
    rows = [
        [f"{name}: {label}", percent(saving), Interval(loss, "z.1f")]
        for name, both in previous.points.items()
        for label, saving, loss in zip(
            ("earlier", "new", "new against earlier"), both.savings, both.losses, strict=True
        )
    ]
    return Table(title, ["Router", "Saving", _loss_heading(results)], rows)


def _loss_heading(results: Results) -> str:
    return "% with a wrong step more" if results.measures == "agreement" else "Points lost"


def advice(results: Results) -> list[str]:
    """What to do, in the first line; then what it is worth, and what would tell more."""
    if results.too_few:
        lines = [
            f"{results.test_prompts} test tasks are too few to tell whether routing pays. "
            f"Use always-{results.deployment.baseline} for now.",
            f"An interval needs at least {FEWEST_TEST_TASKS} distinct test tasks, and telling one point of "
            f"{results.measures} from none takes hundreds.",
        ]
    elif results.folds:
        lines = _across_folds(results)
    elif results.deployment.usd_per_task:
        lines = _within_budget(results)
    else:
        lines = [*_safe(results), *_unproven(results)]
    lines += _drafts(results) + _payback(results)
    if results.measures == "agreement":
        lines.append(
            "This measured agreement with the logs, and not task success. A loss is a conversation that gains a wrong "
            "step. For the real test, route a share of live traffic with `effort-router serve --share`."
        )
    return lines


def commands(results: Results) -> dict[str, str]:
    """Each under what it is for."""
    serve = results.bill and results.bill.serve
    if not serve or results.too_few:
        return {}
    listed = {"To deploy it": serve} if results.deployment.router and not _contradicted(results.deployment) else {}
    if (name := _next_bolder(results)) and not _contradicted(results.points[name], name):
        listed[f"To test {name} on half of live traffic"] = f"{serve} --point {name} --share 0.5 --log trial.jsonl"
        listed["To judge that test"] = "effort-router abtest trial.jsonl --outcomes FILE"
    return listed


def _unit(results: Results) -> str:
    return "conversations" if results.measures == "agreement" else "tasks"


def _baseline(results: Results) -> str:
    baselines = {each.baseline for each in results.folds or [results.deployment]}
    return f"always-{baselines.pop()}" if len(baselines) == 1 else "each fold's best level"


def _tolerated(results: Results, times: int = 1) -> str:
    return f"at most {100 * times * results.deployment.tolerance:g} in 100 {_unit(results)}"


def _contradicted(point: Deployment, name: str = "safe") -> bool:
    """Test tasks are fewer than those that chose the point, so only a clear failure overrules it."""
    allowed = point.tolerance * (THRIFTY_TOLERANCES if name == "thrifty" else 1)
    return point.saving.high <= 0 or (point.loss.low if point.loss else -point.success_change.high) > allowed


def _safe(results: Results) -> list[str]:
    safe, baseline = results.deployment, _baseline(results)
    evidence = f"{results.calibration_tasks or results.tasks['validation']:,} other {_unit(results)}"
    if safe.level == safe.baseline:
        return [f"Keep {baseline} for now. On {evidence}, nothing cheaper was proven to lose {_tolerated(results)}."]
    policy = "the router" if safe.router else f"always-{safe.level}"
    if _contradicted(safe):
        return [f"Keep {baseline}. Calibration chose {policy}, but the test tasks clearly do not bear it out."]
    first = "Deploy the router at `safe`." if safe.router else f"Use {policy}, which needs no router."
    return [
        f"{first} It saves {percent(safe.saving)}.",
        f"On {evidence} it was shown, with 95% confidence, to lose {_tolerated(results)}.",
    ]


def _next_bolder(results: Results) -> str | None:
    """The most careful of the points that are cheaper than what is proven."""

    def policy(chosen: Deployment) -> tuple[str | None, float | None]:
        return chosen.level, chosen.point.cost_weight if chosen.point else None

    return next((name for name, each in results.points.items() if policy(each) != policy(results.deployment)), None)


def _unproven(results: Results) -> list[str]:
    if not (name := _next_bolder(results)):
        return []
    if _contradicted(results.points[name], name):
        return [f"Do not use `{name}`: the test tasks clearly do not bear out its estimate."]
    lines = [
        f"`likely` is estimated to lose {_tolerated(results)}, and `thrifty` "
        f"{_tolerated(results, THRIFTY_TOLERANCES)}. Neither estimate is a promise."
    ]
    if name == "likely" and results.more_tasks:
        rounded = round(results.more_tasks, 2 - len(str(results.more_tasks)))
        lines.append(f"About {rounded:,} more {_unit(results)} would prove `likely`, if its estimate holds.")
    elif name == "likely":
        lines.append(f"`likely` is so near the tolerance that no number of {_unit(results)} would prove it.")
    return lines


def _drafts(results: Results) -> list[str]:
    for name, point in ({} if results.too_few else results.points).items():
        if drafts := point.summary.drafts:
            kept, wasted = (count / point.summary.steps for count in (drafts.kept, drafts.wasted))
            wait = "" if drafts.seconds is None else f" They add {drafts.seconds:.2g} seconds to a task."
            return [
                f"At `{name}` the router first tries {results.levels[0]} on {kept + wasted:.0%} of steps: it keeps "
                f"that draft on {kept:.0%}, and wastes it on {wasted:.0%}. The saving counts their cost.{wait}"
            ]
    return []


def _payback(results: Results) -> list[str]:
    bill = results.bill
    if not bill or not (bill.spent_usd or bill.doubtful_usd):
        return []
    spent = f"This run spent ${dollars(bill.spent_usd)} on models"
    if bill.doubtful_usd:
        spent += f", and up to ${dollars(bill.doubtful_usd)} more may have been billed"
    for name, point in ({} if results.too_few else results.points).items():
        if (saved := point.baseline_summary.usd - point.summary.usd) > 0 and not _contradicted(point, name):
            tasks = math.ceil(bill.spent_usd / saved)
            days = DAYS_A_MONTH * tasks / bill.tasks_per_month
            when = f"{math.ceil(days):,} days" if days > 1 else "a day at most"
            return [f"{spent}. At `{name}` that is paid back after {tasks:,} {_unit(results)}, which take {when}."]
    return [f"{spent}."]


def _effect(results: Results) -> str:
    chosen = results.deployment
    return (
        f"saves {percent(chosen.saving)} of total cost against {_baseline(results)}, "
        f"and changes {results.measures} by {Interval(chosen.success_change)} points"
    )


def _within_budget(results: Results) -> list[str]:
    chosen = results.deployment
    policy, usd = "the router" if chosen.router else f"always-{chosen.level}", chosen.usd_per_task or 0
    budget = f"the budget of ${dollars(usd)} a task"
    if chosen.within_budget:
        first = f"{'Deploy' if chosen.router else 'Use'} {policy}: it did best within {budget}."
    else:
        first = f"Nothing could be shown to fit {budget}. The cheapest choice is {policy}."
    over = ", which is over it" if chosen.summary.usd > usd else ""
    return [first, f"On test tasks it costs ${dollars(chosen.summary.usd)} a task{over}. It {_effect(results)}."]


def _across_folds(results: Results) -> list[str]:
    chosen = Counter("the router" if each.router else f"always-{each.level}" for each in results.folds)
    choices = ", ".join(f"{name} in {folds}" for name, folds in chosen.most_common())
    kept = all(each.level == each.baseline and not each.usd_per_task for each in results.folds)
    return [
        f"Of {len(results.folds)} folds, the default was {choices}.",
        "No fold could show a cheaper choice to be safe, so nothing is saved."
        if kept
        else f"On all folds' test tasks, following each fold's default {_effect(results)}.",
        "Run without folds for a router to deploy.",
    ]
