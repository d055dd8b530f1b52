"""A small trial before the main spend: do the levels differ, and could routing pay?"""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import combinations
from statistics import fmean, stdev
from typing import TypeVar

from effort_router.core.episode import Attempt, Rules
from effort_router.core.errors import UserError
from effort_router.core.ledger import dollars
from effort_router.core.progress import note, together
from effort_router.core.records import Episode, Evidence, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.purchase import Purchase
from effort_router.experiment.experiment import Experiment
from effort_router.routers.fixed import FixedRouter

T = TypeVar("T")
Row = dict[str, Evidence]  # one task or step at every level

FEWEST_ROWS = 4
BUDGET_SHARE = 0.2
LEAST_RATIO = 1.2
LEAST_SAVING = 0.05
OVERRIDE = "To go on all the same, set pilot.stop=false."


def row_of(episodes: Sequence[Episode]) -> Row | None:
    """One task's episode at each fixed level, with output tokens per step. None if any was lost."""
    if any(each.ending == "crashed" or not each.levels for each in episodes):
        return None
    return {
        each.router: Evidence(
            samples=1,
            matches=int(each.success == 1),
            truncated=int(each.ending == "truncated"),
            estimate=each.success,
            output_tokens=(each.ledger.backbone.decode_tokens or 0) / len(each.levels),
            usd=each.ledger.usd,
        )
        for each in episodes
    }


def lengths_differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether one level's replies to the same prompts are a fifth longer than another's, by more than chance."""
    ratios = [math.log((a + 1) / (b + 1)) for a, b in zip(first, second, strict=True)]
    error = stdev(ratios) / math.sqrt(len(ratios)) if len(ratios) > 1 else 0
    return abs(fmean(ratios)) > max(math.log(LEAST_RATIO), 2 * error)


def lookalikes(rules: Rules, tokens: dict[str, list[float]]) -> list[tuple[str, str]]:
    """The pairs of levels that are one model and whose output tokens do not differ."""
    return [
        (a.name, b.name)
        for a, b in combinations(rules.levels, 2)
        if a.model == b.model and not lengths_differ(tokens[a.name], tokens[b.name])
    ]


def no_effect(rules: Rules, tokens: dict[str, list[float]], truncated: int) -> str | None:
    """Says so if no two levels differ."""
    if len(lookalikes(rules, tokens)) < math.comb(len(rules.levels), 2):
        return None
    means = ", ".join(f"{name} {fmean(each):,.0f}" for name, each in tokens.items())
    cause = (
        "Most replies hit backbone.max_output_tokens, which may hide a difference."
        if 2 * truncated > sum(map(len, tokens.values()))
        else "The model or its server ignores the levels' parameters; see backbone.levels in the manual."
    )
    return f"effort has no effect: mean output tokens are {means}. {cause}"


def check_levels_differ(experiment: Experiment, rows: Sequence[Row]) -> None:
    if not rows:
        raise UserError("the pilot got no answer at every level for any task; run `effort-router doctor`")
    tokens = {level: [row[level].output_tokens or 0 for row in rows] for level in experiment.levels}
    truncated = sum(2 * each.truncated > each.samples for row in rows for each in row.values())
    _stop(experiment, no_effect(experiment.suite.rules, tokens, truncated))


def check_effort(experiment: Experiment, tasks: Sequence[Task]) -> None:
    """Plays a few live tasks at every level, and stops the run if the levels do not differ."""
    failures = Failures("episodes", experiment.config.most_lost)
    played = experiment.map(partial(play_levels, experiment, failures), tasks, "Checking that the levels differ")
    failures.check()
    check_levels_differ(experiment, list(filter(None, (row_of([x for x, _ in each]) for each in played))))


async def play_levels(experiment: Experiment, failures: Failures, task: Task) -> list[tuple[Episode, Trajectory]]:
    seed = seed_of(experiment.config.seed, "collect", 0)
    played = await together(experiment.attempt(Attempt(task.id, x, FixedRouter(x), seed)) for x in experiment.levels)
    for episode, _ in played:
        failures.count(episode.error)
    return played


def _stop(experiment: Experiment, reason: str | None) -> None:
    if reason and experiment.config.pilot.stop:
        raise UserError(f"{reason} {OVERRIDE}")
    if reason:
        note(f"Pilot: {reason}")


def run_pilot(
    purchase: Purchase, items: Sequence[T], measure: Callable[[T], Awaitable[Row | None]]
) -> tuple[list[Row], float]:
    """Its rows, and what one item cost, judge included. It doubles where the cheapest level has never fallen short."""
    experiment = purchase.experiment
    calls, size = experiment.models.calls, experiment.config.pilot.size
    rows: list[Row] = []
    measured, usd = 0, 0.0

    def buy(some: Sequence[T]) -> None:
        nonlocal measured, usd
        before = calls.worth_usd
        rows.extend(filter(None, experiment.map(measure, some, None)))
        measured, usd = measured + len(some), usd + calls.worth_usd - before

    note("Pilot: trying a few tasks at every level.")
    buy(items[:FEWEST_ROWS])
    purchase.in_rounds(items[FEWEST_ROWS:size], lambda _: usd / measured, BUDGET_SHARE, buy)
    if rows and measured == size and not any(map(_effort_helps, rows)):
        check_levels_differ(experiment, rows)
        purchase.in_rounds(items[size : 2 * size], lambda _: usd / measured, BUDGET_SHARE, buy)
    return rows, usd / max(measured, 1)


def _effort_helps(row: Row) -> bool:
    cheapest, *rest = row.values()
    return any(each.match_rate > cheapest.match_rate for each in rest)


def judge_pilot(experiment: Experiment, rows: Sequence[Row], what: str, measure: str, full_usd: float) -> None:
    """Prints what routing could gain at best, and stops the run if that is nothing."""
    check_levels_differ(experiment, rows)
    config, levels = experiment.config, experiment.levels
    baseline = config.baseline.level or levels[-1]
    rate = {level: fmean(row[level].match_rate for row in rows) for level in levels}
    usd = {level: fmean(row[level].usd for row in rows) for level in levels}
    best = min(levels, key=lambda level: (-rate[level], usd[level]))
    # With hindsight: for each row, the cheapest level that did as well as the baseline.
    least = fmean(min(x.usd for x in row.values() if x.match_rate >= row[baseline].match_rate) for row in rows)
    saving = 1 - least / usd[baseline] if usd[baseline] else 0

    note(f"Pilot on {len(rows):,} {what}, {measure} and cost per 1,000 requests:")
    for level in levels:
        note(f"  {level}: {rate[level]:.0%} at ${dollars(1000 * usd[level])}")
    note(f"The best fixed level is {best}. Against {baseline}, routing could save at most {saving:.0%}.")
    spend = min(full_usd, config.budget_usd or math.inf)
    capped = f", which budget_usd cuts to ${dollars(spend)}" if spend < full_usd else ""
    payback = (
        f" At best it pays back after {math.ceil(spend / (usd[baseline] - least)):,} requests." if saving > 0 else ""
    )
    note(f"The full run costs about ${dollars(full_usd)}{capped}.{payback}")

    reason = None
    if saving < LEAST_SAVING:
        reason = (
            f"routing cannot pay: even with hindsight it saves {saving:.0%} against {baseline}. Keep always-{baseline}."
        )
    elif not any(rate.values()) and len(rows) >= config.pilot.size:
        reason = f"routing cannot pay: no level got any of {len(rows)} {what} right. Check how they are graded."
    elif not any(map(_effort_helps, rows)) and len(rows) >= 2 * config.pilot.size:
        reason = f"routing cannot pay: no level beat {levels[0]} on any of {len(rows)} {what}. Use always-{levels[0]}."
    _stop(experiment, reason)
