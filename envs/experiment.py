"""What every stage works with: the config, its tasks and models, and the run directory."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from effort_router.core.client import ModelClient
from effort_router.core.config import Config
from effort_router.core.config.models import Endpoint
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import UserError
from effort_router.core.files import read_json, read_jsonl
from effort_router.core.progress import map_concurrently
from effort_router.core.records import Bought, Episode, Split, Step, Task, Trajectory
from effort_router.core.run_dir import RunDir
from effort_router.core.seeds import seed_of
from effort_router.core.splits import split_tasks
from effort_router.envs.models import Models
from effort_router.envs.recorded import Playback, read_recorded
from effort_router.envs.replay import StepReplay
from effort_router.envs.suite import Context, Suite, load_suite, played_back

T = TypeVar("T")
R = TypeVar("R")


class Experiment:
    def __init__(self, config: Config, suite: Suite, models: Models, runner: asyncio.Runner) -> None:
        _check_levels(config, suite.rules.names)
        self.config = config
        self.models = models
        self.levels = suite.rules.names
        self.dir = RunDir(config, suite.digest)
        self._whole = suite, splits_of(config, suite)
        self._runner = runner
        self.widen()

    def widen(self) -> None:
        """Works on every task of the suite."""
        self.suite, self.splits = self._whole
        self.tasks = {task.id: task for tasks in self.splits.values() for task in tasks}

    def narrow(self) -> None:
        """Works on the tasks that the budget covered. Questions are recorded runs from then on."""
        (suite, splits), bought = self._whole, read_json(self.dir.bought, Bought)
        kept = set(bought.tasks)
        self.splits = {name: [task for task in tasks if task.id in kept] for name, tasks in splits.items()}
        self.tasks = {task.id: task for tasks in self.splits.values() for task in tasks}
        self.suite = replace(suite, tasks=list(self.tasks.values()), notes=suite.notes + bought.notes)
        if suite.bought_in == "collect":
            recorded = read_recorded(self.dir.recorded_runs, suite.rules.prices[0], "")
            self.suite = played_back(self.suite, replace(recorded, levels=self.levels))

    @contextmanager
    def opened(self) -> Iterator["Experiment"]:
        with self.dir.claimed():
            if (stage := self.suite.bought_in) and self.dir.is_done(stage):
                short_at = read_json(self.dir.bought, Bought).short_at
                if short_at and (self.config.budget_usd or math.inf) > short_at:
                    self.dir.outdate(stage)
                else:
                    self.narrow()
            yield self

    def within(self, name: str, config: Config, suite: Suite) -> AbstractContextManager["Experiment"]:
        """An experiment in a sub-folder, with this one's models, call cache and budget."""
        config = config.model_copy(update={"run_dir": self.dir.path / name})
        return Experiment(config, suite, self.models, self._runner).opened()

    def connect(self, endpoint: Endpoint) -> ModelClient:
        return self.models.connect(endpoint)

    async def attempt(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        if self.suite.open is None:
            return await self.replay(attempt)
        context = Context(seed_of(attempt.seed, attempt.task_id), self.models)
        environment = self.suite.open(self.tasks[attempt.task_id], context)
        backbone = environment if isinstance(environment, Playback) else self.models.backbone
        return await run_episode(attempt, environment, backbone, self.suite.rules)

    async def replay(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        """Plays a task of `labelled` against the phase 2 table."""
        if self.suite.recorded:
            return await self.attempt(attempt)
        trajectory, steps = self.labelled[attempt.task_id]
        table = StepReplay(trajectory, steps)
        return await run_episode(attempt, table, table, replace(self.suite.rules, max_steps=len(steps)))

    @cached_property
    def labelled(self) -> dict[str, tuple[Trajectory, list[Step]]]:
        """Phase 2's output, for each task that has any."""
        steps = defaultdict(list)
        for step in read_jsonl(self.dir.steps, Step):
            steps[step.task_id].append(step)
        trajectories = read_jsonl(self.dir.trajectories, Trajectory)
        return {each.task_id: (each, steps[each.task_id]) for each in trajectories if each.task_id in steps}

    def map(self, work: Callable[[T], Awaitable[R]], items: Sequence[T], title: str | None) -> list[R]:
        return self._runner.run(map_concurrently(work, items, self.config.concurrency, title))


def splits_of(config: Config, suite: Suite) -> dict[Split, list[Task]]:
    return suite.splits or split_tasks(suite.tasks, config.split, config.seed)


@contextmanager
def open_experiment(config: Config, suite: Suite | None = None) -> Iterator[Experiment]:
    """Checks the data, then claims the run directory. No model is loaded."""
    models = Models(config, private=config.env.kind == "logs")
    # One event loop for the whole run: connections belong to the loop that opened them.
    with asyncio.Runner() as runner, Experiment(config, suite or load_suite(config), models, runner).opened() as opened:
        try:
            yield opened
        finally:
            runner.run(models.close())


def _check_levels(config: Config, names: list[str]) -> None:
    if config.baseline.level is not None and config.baseline.level not in names:
        raise UserError(f"baseline.level is {config.baseline.level!r}, but the levels are {', '.join(names)}")
    if config.grpo.reward == "paper" and len(config.grpo.level_penalties) != len(names):
        raise UserError(f"grpo.level_penalties needs one number for each of {', '.join(names)}")
