"""What every stage works with: the config, its tasks and models, and the run directory."""

import asyncio
import math
import signal
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from effort_router.core.config import Config
from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.files import read_json, read_jsonl
from effort_router.core.llm.call_cache import Spending
from effort_router.core.llm.prices import prices_of_run
from effort_router.core.progress import map_concurrently, note
from effort_router.core.records import Bought, Episode, Split, Step, Task, Trajectory
from effort_router.core.splits import Splits, split_tasks
from effort_router.envs.loading import load_suite
from effort_router.envs.suite import Suite
from effort_router.experiment.models import RunModels, check_budget
from effort_router.experiment.run_dir import RunDir
from effort_router.experiment.stamps import stages_before

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Experiment:
    config: Config
    suite: Suite
    splits: Splits
    models: RunModels
    dir: RunDir
    runner: asyncio.Runner

    @property
    def levels(self) -> list[str]:
        return self.suite.rules.names

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.id: task for tasks in self.splits.values() for task in tasks}

    def spending(self) -> Spending:
        """What the run directory has spent so far, in every run and every fold."""
        return self.models.spending()

    def playable(self, split: Split) -> list[Task]:
        return [task for task in self.splits[split] if self.suite.can_play(task, self)]

    def for_stage(self, stage: str) -> "Experiment":
        """The stages after a purchase work on the tasks that the budget covered."""
        bought_in = self.suite.bought_in
        return self.as_bought() if bought_in in stages_before(stage) and self.dir.is_done(bought_in) else self

    def as_bought(self) -> "Experiment":
        bought = read_json(self.dir.bought, Bought)
        kept = set(bought.tasks)
        splits = {name: [task for task in tasks if task.id in kept] for name, tasks in self.splits.items()}
        suite = self.suite.as_bought([task for tasks in splits.values() for task in tasks], self.dir.recorded_runs)
        return replace(self, suite=replace(suite, notes=suite.notes + bought.notes), splits=splits)

    def within(self, name: str, config: Config, suite: Suite) -> AbstractContextManager["Experiment"]:
        """An experiment in a sub-folder, with this one's models, call cache and budget."""
        config = config.model_copy(update={"run_dir": self.dir.path / name})
        return _opened(config, suite, self.models, self.runner, inside_another=True)

    async def attempt(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        return await self.suite.attempt(attempt, self)

    async def replay(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        return await self.suite.replay(attempt, self)

    @cached_property
    def labelled(self) -> dict[str, tuple[Trajectory, list[Step]]]:
        """Phase 2's output, for each task that has any."""
        steps = defaultdict(list)
        for step in read_jsonl(self.dir.steps, Step):
            steps[step.task_id].append(step)
        trajectories = read_jsonl(self.dir.trajectories, Trajectory)
        return {each.task_id: (each, steps[each.task_id]) for each in trajectories if each.task_id in steps}

    def map(self, work: Callable[[T], Awaitable[R]], items: Sequence[T], title: str | None) -> list[R]:
        return self.runner.run(map_concurrently(work, items, self.config.concurrency, title))


def splits_of(config: Config, suite: Suite) -> Splits:
    return suite.splits or split_tasks(suite.tasks, config.split, config.seed)


@contextmanager
def open_experiment(config: Config, suite: Suite | None = None) -> Iterator[Experiment]:
    """Checks the data, then claims the run directory. No model is loaded."""
    models = RunModels(config, private=config.env.source.private)
    # One event loop for the whole run: connections belong to the loop that opened them.
    with prices_of_run(config.run_dir), asyncio.Runner() as runner:
        suite = suite or load_suite(config)
        check_budget(config)
        for endpoint in config.endpoints.values():  # so that the run stores every price before it first uses one
            for level in endpoint.levels_called:
                endpoint.price_of(level)
        for line in config.retirements:
            note(line)
        with _opened(config, suite, models, runner) as experiment, _terminating_as_ctrl_c():
            try:
                yield experiment
            finally:
                runner.run(models.close())


@contextmanager
def _terminating_as_ctrl_c() -> Iterator[None]:
    """So that `kill` too keeps the replies in flight, and says what was spent."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores it
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def _opened(
    config: Config, suite: Suite, models: RunModels, runner: asyncio.Runner, inside_another: bool = False
) -> Iterator[Experiment]:
    _check_levels(config, suite.rules.names)
    splits, run_dir = splits_of(config, suite), RunDir(config, suite.digest)
    with run_dir.claimed(inside_another):
        if suite.bought_in and run_dir.is_done(suite.bought_in):
            short_at = read_json(run_dir.bought, Bought).short_at
            if short_at and (config.budget_usd or math.inf) > short_at:  # a larger budget buys more
                run_dir.outdate(suite.bought_in)
        yield Experiment(config, suite, splits, models, run_dir, runner)


def _check_levels(config: Config, names: list[str]) -> None:
    if config.baseline.level is not None and config.baseline.level not in names:
        raise UserError(f"baseline.level is {config.baseline.level!r}, but the levels are {', '.join(names)}")
    if config.grpo.reward == "paper" and len(config.grpo.level_penalties) != len(names):
        raise UserError(f"grpo.level_penalties needs one number for each of {', '.join(names)}")
