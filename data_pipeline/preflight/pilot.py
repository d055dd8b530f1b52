"""A small trial before the main spend: do the levels differ, could routing pay, and could the test tasks tell?"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import TypeVar

from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.ledger import dollars
from effort_router.core.progress import note, together
from effort_router.core.records import Episode, Evidence, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.splits import FEWEST_TEST_TASKS, prompt_key
from effort_router.core.thinking import thinking_length
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.preflight.effect import Signs, no_effect
from effort_router.data_pipeline.preflight.prospects import best_level, dearest_rival, hindsight_saving, saving_ceiling
from effort_router.data_pipeline.purchase import Purchase
from effort_router.experiment.experiment import Experiment
from effort_router.routers.fixed import FixedRouter

T = TypeVar("T")
Played = list[tuple[Episode, Trajectory]]  # one task at every level

FEWEST_ROWS = 4
BUDGET_SHARE = 0.2
LEAST_SAVING = 0.05
OVERRIDE = "To go on all the same, set pilot.stop=false."


@dataclass(frozen=True)
class Row:
    """One task or step at every level."""

    evidence: dict[str, Evidence]
    signs: dict[str, Signs]

    @property
    def effort_helps(self) -> bool:
        cheapest, *rest = self.evidence.values()
        return any(each.match_rate > cheapest.match_rate for each in rest)


async def play_levels(experiment: Experiment, failures: Failures, task: Task) -> Played:
    seed = seed_of(experiment.config.seed, "collect", 0)
    played = await together(experiment.attempt(Attempt(task.id, x, FixedRouter(x), seed)) for x in experiment.levels)
    for episode, _ in played:
        failures.count(episode.error)
    return played


def row_of(played: Played) -> Row | None:
    """With lengths per step. None if any episode was lost."""
    evidence, signs = {}, {}
    for episode, trajectory in played:
        if episode.ending == "crashed" or not episode.levels:
            return None
        usage, steps, truncated = episode.ledger.backbone, len(episode.levels), episode.ending == "truncated"
        thinking = sum(thinking_length(trajectory.messages[at]) for at in trajectory.steps)
        output, reasoning = (usage.decode_tokens or 0) / steps, (usage.reasoning_tokens or 0) / steps
        signs[episode.router] = Signs(output, reasoning, thinking / steps, truncated)
        evidence[episode.router] = Evidence(
            1, int(episode.success == 1), int(truncated), output, episode.ledger.usd, estimate=episode.success
        )
    return Row(evidence, signs)


def check_effort(experiment: Experiment, tasks: Sequence[Task]) -> None:
    """Plays a few live tasks at every level, and stops the run if the levels do not differ."""
    failures = Failures("episodes", experiment.config.most_lost)
    played = experiment.map(partial(play_levels, experiment, failures), tasks, "Checking that the levels differ")
    failures.check()
    _stop(_no_effect(experiment, list(filter(None, map(row_of, played)))), experiment.config.pilot.stop)


def _no_effect(experiment: Experiment, rows: Sequence[Row]) -> str | None:
    if not rows:
        raise UserError("the pilot got no answer at every level for any task; run `effort-router doctor`")
    return no_effect(experiment.suite.rules, {x: [row.signs[x] for row in rows] for x in experiment.levels})


def _stop(reason: str | None, binding: bool) -> None:
    if reason and binding:
        raise UserError(f"{reason} {OVERRIDE}")
    if reason:
        note(f"Pilot: {reason}")


@dataclass
class Pilot:
    """The first part of a purchase. `run` buys it, and `judge` says whether to buy the rest."""

    purchase: Purchase
    rows: list[Row] = field(default_factory=list)
    _measured: int = 0
    _usd: float = 0
    _was_shortened: bool = False

    @property
    def item_usd(self) -> float:
        """What one question or step cost at every level, judge included."""
        return self._usd / max(self._measured, 1)

    def stop(self, reason: str | None) -> None:
        """A stop protects money, so it is only a note where everything is paid for already."""
        _stop(reason, self.purchase.experiment.config.pilot.stop and not self.purchase.is_paid_for)

    def run(self, items: Sequence[T], measure: Callable[[T], Awaitable[Row | None]]) -> None:
        """It doubles where the cheapest level has never fallen short."""
        experiment = self.purchase.experiment
        calls, size = experiment.models.calls, experiment.config.pilot.size
        self._check_test_tasks()
        if missing := experiment.suite.baseline_missing:
            self.stop(f"{missing} Or set baseline.level. Otherwise the advice could cost more than today.")

        def buy(some: Sequence[T]) -> None:
            before = calls.worth_usd
            self.rows += filter(None, experiment.map(measure, some, None))
            self._measured += len(some)
            self._usd += calls.worth_usd - before

        def buy_up_to(count: int) -> None:
            self.purchase.in_rounds(items[self._measured : count], lambda _: self.item_usd, BUDGET_SHARE, buy)
            self._was_shortened = self._measured < len(items[:count])

        note("Pilot: trying a few tasks at every level.")
        buy(items[:FEWEST_ROWS])
        buy_up_to(size)
        never_short = self.rows and not any(row.effort_helps for row in self.rows)
        if never_short and not self._was_shortened and not _no_effect(experiment, self.rows):
            buy_up_to(2 * size)

    def judge(self, what: str, task_usd: Callable[[Task], float]) -> None:
        """Prints what routing could gain at best, and stops the run if that is nothing, or could not be shown."""
        experiment = self.purchase.experiment
        self.stop(_no_effect(experiment, self.rows))
        rows = [row.evidence for row in self.rows]
        today = experiment.config.baseline.level or experiment.suite.current_level
        # Without a level of the user's, the baseline is whichever the whole run finds most successful.
        baselines = [today] if today else list(dict.fromkeys([best_level(rows), dearest_rival(rows)]))
        covered = self.purchase.test_tasks_covered(task_usd, self._usd)
        self._show(what, baselines, sum(map(task_usd, experiment.tasks.values())), covered)

        reason = self._why_it_cannot_pay(what, baselines[-1])
        if reason and self._was_shortened:
            reason += " The budget cut the pilot short; a larger budget_usd gives a surer look."
        self.stop(reason)
        if covered < FEWEST_TEST_TASKS <= _test_tasks(experiment):
            self.stop(
                f"budget_usd={experiment.config.budget_usd:g} covers about {covered} test tasks, too few to tell "
                f"whether routing pays. That takes at least {FEWEST_TEST_TASKS}, so raise it.{self.purchase.doubt}"
            )

    def _check_test_tasks(self) -> None:
        experiment = self.purchase.experiment
        if (count := _test_tasks(experiment)) >= FEWEST_TEST_TASKS:
            return
        folds_help = len(experiment.tasks) >= FEWEST_TEST_TASKS and not experiment.config.folds
        reason = (
            f"{count} test tasks are too few to tell whether routing pays. That takes at least {FEWEST_TEST_TASKS}, "
            f"so add tasks{', or add folds=5, which tests on every task' if folds_help else ''}."
        )
        if experiment.config.budget_usd is None:  # the calls are free
            note(f"Pilot: {reason}")
        else:
            self.stop(reason)

    def _show(self, what: str, baselines: list[str], full_usd: float, test_tasks: int) -> None:
        experiment, rows = self.purchase.experiment, [row.evidence for row in self.rows]
        measure = "agreement with the logs" if experiment.suite.measures == "agreement" else "success"
        usd = {level: fmean(row[level].usd for row in rows) for level in experiment.levels}
        note(f"Pilot on {len(rows):,} {what}, {measure} and cost per 1,000 requests:")
        for level in experiment.levels:
            note(f"  {level}: {fmean(row[level].match_rate for row in rows):.0%} at ${dollars(1000 * usd[level])}")

        ceilings = {level: saving_ceiling(rows, level, test_tasks) for level in baselines}
        openings = [f"The best fixed level is {best_level(rows)}.", f"{baselines[-1]} may yet prove better."]
        for opening, level in zip(openings, baselines, strict=False):
            note(
                f"{opening} Against {level}, routing could save at most {ceilings[level]:.0%}. "
                f"With hindsight, {hindsight_saving(rows, level):.0%} could have been saved here at no loss."
            )
        spend = min(full_usd, experiment.config.budget_usd or math.inf)
        capped = f", which budget_usd cuts to ${dollars(spend)}" if spend < full_usd else ""
        saved_usd = max(usd[level] * ceiling for level, ceiling in ceilings.items())
        payback = f" At best it pays back after {math.ceil(spend / saved_usd):,} requests." if saved_usd else ""
        note(f"The full run costs about ${dollars(full_usd)}{capped}.{payback}")

    def _why_it_cannot_pay(self, what: str, baseline: str) -> str | None:
        rows, cheapest = [row.evidence for row in self.rows], self.purchase.experiment.levels[0]
        tried = f"{len(rows)} {what}"
        if not any(each.match_rate for row in rows for each in row.values()):
            return f"routing cannot pay: no level got any of {tried} right. Check how they are graded."
        if not any(row.effort_helps for row in self.rows):
            return f"routing cannot pay: no level beat {cheapest} on any of {tried}. Use always-{cheapest}."
        if (saving := hindsight_saving(rows, baseline)) < LEAST_SAVING:
            found = f"even with hindsight it saves {saving:.0%} against {baseline}"
            return f"routing cannot pay: {found}. Keep always-{baseline}."
        return None


def _test_tasks(experiment: Experiment) -> int:
    tasks = experiment.tasks.values() if experiment.config.folds else experiment.splits["test"]
    return len(set(map(prompt_key, tasks)))
