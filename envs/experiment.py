"""What every stage works with: the config, its tasks and models, and the run directory."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from effort_router.core.client import ModelClient
from effort_router.core.config import Config
from effort_router.core.config.models import Endpoint
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.progress import map_concurrently
from effort_router.core.records import Episode, Step, Trajectory
from effort_router.core.run_dir import RunDir
from effort_router.core.seeds import seed_of
from effort_router.core.splits import split_tasks
from effort_router.envs.models import Models
from effort_router.envs.recorded import Playback
from effort_router.envs.replay import StepReplay
from effort_router.envs.suite import Context, Suite, load_suite

T = TypeVar("T")
R = TypeVar("R")


class Experiment:
    def __init__(self, config: Config, suite: Suite, models: Models, runner: asyncio.Runner) -> None:
        _check_levels(config, suite.rules.names)
        self.config = config
        self.suite = suite
        self.models = models
        self.levels = suite.rules.names
        self.tasks = {task.id: task for task in suite.tasks}
        self.splits = suite.splits or split_tasks(suite.tasks, config.split, config.seed)
        self.dir = RunDir(config, suite.digest)
        self._runner = runner

    @contextmanager
    def within(self, name: str, config: Config, suite: Suite) -> Iterator["Experiment"]:
        """An experiment in a sub-folder, with this one's models, call cache and budget."""
        inner = Experiment(
            config.model_copy(update={"run_dir": self.dir.path / name}), suite, self.models, self._runner
        )
        with inner.dir.claimed():
            yield inner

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


@contextmanager
def open_experiment(config: Config, suite: Suite | None = None) -> Iterator[Experiment]:
    """Checks the data, then claims the run directory. No model is loaded."""
    models = Models(config, private=config.env.kind == "logs")
    # One event loop for the whole run: connections belong to the loop that opened them.
    with asyncio.Runner() as runner:
        experiment = Experiment(config, suite or load_suite(config), models, runner)
        with experiment.dir.claimed():
            try:
                yield experiment
            finally:
                runner.run(models.close())


def _check_levels(config: Config, names: list[str]) -> None:
    if config.baseline.level is not None and config.baseline.level not in names:
        raise UserError(f"baseline.level is {config.baseline.level!r}, but the levels are {', '.join(names)}")
    if config.grpo.reward == "paper" and len(config.grpo.level_penalties) != len(names):
        raise UserError(f"grpo.level_penalties needs one number for each of {', '.join(names)}")
