"""Phase 2: replay every step at each level, and count how often the action matches the reference."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import read_json, read_jsonl, write_json, write_jsonl
from effort_router.core.progress import note
from effort_router.core.records import Episode, JudgedDraft, Split, Step, Task, Trajectory
from effort_router.core.seeds import share_of
from effort_router.data_pipeline.labelling.estimates import Estimator
from effort_router.data_pipeline.labelling.matching import check_rules
from effort_router.data_pipeline.labelling.objective import fit_objective
from effort_router.data_pipeline.labelling.prose import offered_tools
from effort_router.data_pipeline.labelling.replay import Place, Replayer, interleaved, places_of
from effort_router.data_pipeline.labelling.rules import (
    Grid,
    Sample,
    label_of,
    lazy_part,
    leading_label,
    output_tokens,
    tally,
)
from effort_router.data_pipeline.labelling.unmatched import ENOUGH_STEPS, ToolMatches
from effort_router.data_pipeline.preflight.effect import Signs
from effort_router.data_pipeline.preflight.pilot import BUDGET_SHARE, Pilot, Row
from effort_router.data_pipeline.purchase import Purchase
from effort_router.experiment.experiment import Experiment

PILOT_STEPS_EACH = 2  # of a conversation, on average, so that the pilot sees many
TOOLS_SHARE = 1.5 * BUDGET_SHARE  # of the budget, for the pilot and the tools that it did not reach


def label(experiment: Experiment) -> None:
    splits = read_json(experiment.dir.splits, dict[Split, list[str]])
    split_of = {task_id: name for name, ids in splits.items() for task_id in ids}
    trajectories = read_jsonl(experiment.dir.trajectories, Trajectory)
    if experiment.suite.knows_outcomes:
        steps = [_recorded_step(experiment, each) for each in trajectories]
    else:
        steps = _Table(experiment, trajectories, split_of).fill()
    for name in ("train", "validation"):
        if not any(split_of[step.task_id] == name for step in steps):
            raise UserError(f"no {name} trajectory has a step that could be replayed")
    episodes = read_jsonl(experiment.dir.fixed_episodes, Episode)
    training = [step for step in steps if split_of[step.task_id] == "train"]
    objective = fit_objective(experiment.config.objective, episodes, training)
    write_jsonl(experiment.dir.steps, steps)
    write_json(experiment.dir.objective, objective)
    labels = Counter(step.label for step in steps)
    note(
        f"Labelled {len(steps):,} steps: "
        + ", ".join(f"{labels[x]:,} {x or 'with no label'}" for x in (*experiment.levels, None))
        + "."
    )


def _recorded_step(experiment: Experiment, trajectory: Trajectory) -> Step:
    evidence = experiment.suite.outcomes[trajectory.task_id]
    index = label_of([each.match_rate for each in evidence.values()], experiment.config.label)
    level = None if index is None else experiment.levels[index]
    draft = experiment.suite.draft_of(trajectory.task_id)
    return Step(trajectory.task_id, len(trajectory.messages), evidence, level, draft)


def _draft_in(grid: Grid, level: str) -> JudgedDraft | None:
    first = grid[0][0]
    if not (first.said and first.counts) or first.verdict in ("failed", "unreadable"):
        return None
    return JudgedDraft(level, first.said, first.counts.output, right=first.verdict == "match")


def in_exhaustive_share(config: Config, place: Place) -> bool:
    chance = config.label.exhaustive_share if config.label.lazy else 1
    return share_of(config.seed, "exhaustive", place.trajectory.task_id, place.at) < chance


def _mean_signs(samples: list[Sample]) -> Signs:
    answered = [(sample, sample.counts) for sample in samples if sample.counts]
    return Signs(
        output=fmean(counts.output or 0 for _, counts in answered),
        reasoning=fmean(counts.reasoning or 0 for _, counts in answered),
        thinking=fmean(sample.thinking for sample, _ in answered),
        truncated=2 * sum(sample.verdict == "truncated" for sample in samples) > len(samples),
    )


class _Table:
    """The samples of every step."""

    def __init__(self, experiment: Experiment, trajectories: list[Trajectory], split_of: dict[str, Split]) -> None:
        self._experiment, self._config = experiment, experiment.config
        check_rules(self._config.label.tools, offered_tools(trajectories))
        self._replayer = Replayer(experiment)
        self._replayer.matcher = self._replayer.matcher.fitted_to(trajectories)
        self._tool_matches = ToolMatches(self._replayer.matcher)
        self._places = {each.task_id: places_of(each, self._replayer.matcher) for each in trajectories}
        self._split_of = split_of
        self._grids: dict[tuple[str, int], Grid] = {}

    def fill(self) -> list[Step]:
        experiment = self._experiment
        if experiment.suite.bought_in != "label":
            self._try_every_tool(lambda places: self._replay_places(places, None))
            if reason := self._tool_matches.report(experiment)[0]:
                note(f"Before the replay: {reason}")
            self._replay(list(self._places), "Phase 2: replay")
            return self._steps(list(self._places))
        purchase = Purchase(experiment)
        usd = self._pilot(purchase)
        bought = purchase.buy(usd, lambda tasks, title: self._replay([x.id for x in tasks], title), self._is_replayed)
        steps = self._steps([task.id for task in bought])
        purchase.keep({step.task_id for step in steps}, "conversations")
        return steps

    def _is_exhaustive(self, place: Place) -> bool:
        return self._split_of[place.trajectory.task_id] != "train" or in_exhaustive_share(self._config, place)

    def _is_replayed(self, task: Task) -> bool:
        return all((task.id, place.at) in self._grids for place in self._places[task.id])

    def _replay(self, task_ids: Sequence[str], title: str | None) -> None:
        self._replay_places(interleaved((self._places[x] for x in task_ids), self._config.concurrency), title)

    def _replay_places(self, places: Sequence[Place], title: str | None) -> None:
        async def replay(place: Place) -> None:
            if (key := (place.trajectory.task_id, place.at)) not in self._grids:
                sample = self._replayer.exhaustive if self._is_exhaustive(place) else self._replayer.lazy
                self._grids[key] = await sample(place)
                self._tool_matches.add(place, self._grids[key])

        self._experiment.map(replay, places, title)

    def _try_every_tool(self, replay: Callable[[Sequence[Place]], None]) -> None:
        """Replays a few training steps of each tool, until one of them is matched."""
        training = [place for x, places in self._places.items() if self._split_of[x] == "train" for place in places]
        for _ in range(ENOUGH_STEPS):
            if places := self._tool_matches.worth_trying(training):
                replay(places)

    def _pilot(self, purchase: Purchase) -> Callable[[Task], float]:
        """Returns an estimate of what a conversation costs to label."""
        experiment, config = self._experiment, self._config
        training = [place for task in experiment.splits["train"] for place in self._places[task.id]]
        chance = max(PILOT_STEPS_EACH * len(experiment.splits["train"]), 4 * config.pilot.size) / max(len(training), 1)
        places = [x for x in training if share_of(config.seed, "pilot", x.trajectory.task_id, x.at) < chance]
        grids = []

        async def measure(place: Place) -> Row | None:
            grid = await self._replayer.exhaustive(place)
            # For so rough a look, a reply that was cut short is as good as wrong.
            rough = [[replace(x, verdict="wrong") if x.verdict == "truncated" else x for x in each] for each in grid]
            if not all(tally(samples)[1] for samples in rough):
                return None
            grids.append(grid)
            self._tool_matches.add(place, grid)
            [evidence] = Estimator([rough], config.label, experiment.suite.rules).evidence([rough])
            return Row(evidence, dict(zip(experiment.levels, map(_mean_signs, grid), strict=True)))

        def replay_within_budget(some: Sequence[Place]) -> None:
            purchase.in_rounds(some, lambda _: pilot.item_usd, TOOLS_SHARE, lambda x: self._replay_places(x, None))

        pilot = Pilot(purchase)
        pilot.run(places, measure)
        self._try_every_tool(replay_within_budget)
        self._replayer.failures.check()
        reason, is_sure = self._tool_matches.report(experiment)
        if is_sure:
            pilot.stop(reason)
        elif reason:
            note(f"Pilot: {reason}")

        lazy = output_tokens([lazy_part(grid, config.label) for grid in grids]) / max(output_tokens(grids), 1)
        share = config.label.exhaustive_share if config.label.lazy else 1

        def usd(task: Task) -> float:
            drawn = share + (1 - share) * lazy if self._split_of[task.id] == "train" else 1
            return len(self._places[task.id]) * pilot.item_usd * drawn

        pilot.judge("steps", usd)
        return usd

    def _steps(self, task_ids: list[str]) -> list[Step]:
        self._replayer.failures.report()
        config, levels = self._config.label, self._experiment.levels
        grids = {x: [(place, self._grids[x, place.at]) for place in self._places[x]] for x in task_ids}
        known = (each for x in task_ids if self._split_of[x] != "test" for each in grids[x])
        estimator = Estimator(
            (grid for place, grid in known if self._is_exhaustive(place)), config, self._experiment.suite.rules
        )
        steps = []
        for task_id, replayed in grids.items():
            judged = [(place, grid) for place, grid in replayed if any(tally(samples)[1] for samples in grid)]
            for (place, grid), evidence in zip(judged, estimator.evidence([grid for _, grid in judged]), strict=True):
                index = leading_label(grid, config)
                level = None if index is None else levels[index]
                steps.append(Step(task_id, place.at, evidence, level, _draft_in(grid, levels[0])))
        if unjudged := sum(map(len, grids.values())) - len(steps):
            note(f"{unjudged:,} steps got no verdict at any level, and are left out.")
        if truncated := sum(each.truncated for step in steps for each in step.evidence.values()):
            note(f"{truncated:,} samples hit backbone.max_output_tokens. They count in cost, but in no match rate.")
        return steps
