"""What baselines are fitted on: how the fixed levels did on training tasks, and the model that writes."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from effort_router.core.config.base import Section
from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.files import read_json, read_jsonl, write_json
from effort_router.core.progress import note
from effort_router.core.records import Episode, Objective, Split, Step, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.labelled import read_labelled
from effort_router.data_pipeline.labelling.objective import cost_weight
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines.interface import Fitted, Fitting
from effort_router.routers.baselines.writer import ServerWriter, Writer
from effort_router.routers.fixed import FixedRouter

T = TypeVar("T")
R = TypeVar("R")


class RunGround:
    """A baseline's `Ground`. It is taken from earlier stages where they have been run."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.config, self.suite, self.levels = experiment.config, experiment.suite, experiment.levels
        self.fitting = Fitting({}, {}, {}, [])

    async def attempt(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        return await self._experiment.attempt(attempt)

    def map(self, work: Callable[[T], Awaitable[R]], items: Sequence[T], title: str | None) -> list[R]:
        return self._experiment.map(work, items, title)

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """Each task's [levels, 2] of cost and success, unless a level crashed on it."""
        experiment = self._experiment
        seed = seed_of(experiment.config.seed, "collect", 0)  # that stage's, so that the call cache serves both

        async def fixed_levels(task: Task) -> list[Episode]:
            attempts = [Attempt(task.id, level, FixedRouter(level), seed) for level in experiment.levels]
            return [(await experiment.attempt(attempt))[0] for attempt in attempts]

        if experiment.suite.measures == "success" and experiment.dir.is_done("collect"):
            episodes = read_jsonl(experiment.dir.fixed_episodes, Episode)
        else:
            by_task = experiment.map(fixed_levels, experiment.playable("train"), "Fixed levels on training tasks")
            episodes = [episode for each in by_task for episode in each]
        sound = {(x.task_id, x.router): (x.ledger.usd, x.success) for x in episodes if x.ending != "crashed"}
        outcomes = {
            task.id: np.array([sound[task.id, level] for level in experiment.levels])
            for task in experiment.splits["train"]
            if all((task.id, level) in sound for level in experiment.levels)
        }
        if len(outcomes) < 2:
            raise UserError("nearly every training task crashed, so there is nothing to fit or compare with")
        return outcomes

    @cached_property
    def means(self) -> np.ndarray:
        return np.mean(list(self.outcomes.values()), axis=0)

    @cached_property
    def _exchange(self) -> tuple[str, float]:
        experiment = self._experiment
        if experiment.dir.is_done("label"):
            objective = read_json(experiment.dir.objective, Objective)
            return objective.best_level, objective.cost_weight
        usd, success = self.means.T
        best = int(np.lexsort((usd, -success))[0])
        return experiment.levels[best], experiment.config.objective.cost_weight or cost_weight(success, usd, best)

    @property
    def baseline(self) -> str:
        return self.config.baseline.level or self.suite.current_level or self._exchange[0]

    @property
    def cost_weight(self) -> float:
        return self._exchange[1]

    @property
    def step_weight(self) -> float:
        run = self._experiment.dir
        return read_json(run.objective, Objective).step_weight if run.is_done("label") else 1.0

    def labelled(self, *splits: Split) -> list[tuple[Trajectory, list[Step]]]:
        experiment = self._experiment
        if not self.suite.outcomes:
            episodes = read_labelled(experiment).episodes
            return [(each.trajectory, each.steps) for split in splits for each in episodes[split]]
        prompts = (
            each for each in self.suite.given_references(experiment.splits) if self._splits[each.task_id] in splits
        )
        return [
            (each, [Step(each.task_id, len(each.messages), self.suite.outcomes[each.task_id], None)])
            for each in prompts
        ]

    @cached_property
    def _splits(self) -> dict[str, Split]:
        return {task.id: name for name, tasks in self._experiment.splits.items() for task in tasks}

    def split_of(self, task: Task) -> Split:
        return self._splits[task.id]

    def sample(self, count: int) -> list[str]:
        ids = sorted(self.outcomes)
        return random.Random(seed_of(self._experiment.config.seed, "fit")).sample(ids, min(count, len(ids)))

    @cached_property
    def writer(self) -> Writer:
        config, models = self.config, self._experiment.models
        if config.writer.local:
            from effort_router.routers.baselines.local import LocalWriter

            return LocalWriter(config.writer.local, config.writer)
        if config.writer.server:
            return ServerWriter(models.connect(config.writer.server), config.writer.server)
        return ServerWriter(models.backbone, config.backbone, config.backbone.levels)

    def saved(self, name: str, settings: Section, kind: type[Fitted[T]], fit: Callable[[], Fitted[T]]) -> T:
        run, path = self._experiment.dir, self._experiment.dir.path / "baselines" / f"{name}.json"
        dumps = (section.model_dump_json() for section in (settings, self.config.writer))
        stamp = seed_of(run.stamp("label"), self.config.baseline.level or "", *dumps)
        if path.exists() and (fitted := read_json(path, kind)).stamp == stamp:
            note(f"{name}: already fitted")
        else:
            fitted = replace(fit(), stamp=stamp)
            path.parent.mkdir(exist_ok=True)
            write_json(path, fitted)
        self.fitting.ledgers[name] = fitted.ledger
        return fitted.state
