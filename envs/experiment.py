"""What every stage works with: the config, its tasks and models, and the run directory."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TypeVar

from effort_router.core.call_cache import CachedClient, CallCache
from effort_router.core.client import ChatClient, HttpTransport, ModelClient
from effort_router.core.config import Config, Endpoint
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import UserError
from effort_router.core.progress import map_concurrently
from effort_router.core.records import Episode, Trajectory
from effort_router.core.run_dir import RunDir
from effort_router.core.splits import split_tasks
from effort_router.envs.builtin.simulator import Simulator
from effort_router.envs.recorded import Playback
from effort_router.envs.suite import Suite, load_suite

T = TypeVar("T")
R = TypeVar("R")


class Experiment:
    def __init__(self, config: Config, suite: Suite, resources: ExitStack) -> None:
        _check_levels(config, suite.rules.names)
        self.config = config
        self.suite = suite
        self.levels = suite.rules.names
        self.tasks = {task.id: task for task in suite.tasks}
        self.splits = split_tasks(suite.tasks, config.split, config.seed)
        self.dir = RunDir(config, suite.digest)
        self._resources = resources
        resources.enter_context(self.dir.claimed())
        # One event loop for the whole run: connections belong to the loop that opened them.
        self._runner = resources.enter_context(asyncio.Runner())

    def connect(self, endpoint: Endpoint) -> ModelClient:
        if endpoint.in_process:
            return ChatClient(endpoint, Simulator())
        transport = HttpTransport(endpoint)
        self._resources.callback(lambda: self._runner.run(transport.close()))
        return CachedClient(endpoint, transport, self._calls)

    @cached_property
    def backbone(self) -> ModelClient:
        return self.connect(self.config.backbone)

    @cached_property
    def _calls(self) -> CallCache:
        cache = CallCache(self.dir.calls, self.config.budget_usd)
        self._resources.callback(cache.close)
        return cache

    async def attempt(self, attempt: Attempt) -> tuple[Episode, Trajectory]:
        environment = self.suite.open(self.tasks[attempt.task_id])
        backbone = environment if isinstance(environment, Playback) else self.backbone
        return await run_episode(attempt, environment, backbone, self.suite.rules)

    def map(self, work: Callable[[T], Awaitable[R]], items: Sequence[T], title: str | None) -> list[R]:
        return self._runner.run(map_concurrently(work, items, self.config.concurrency, title))


@contextmanager
def open_experiment(config: Config, suite: Suite | None = None) -> Iterator[Experiment]:
    """Checks the data, then claims the run directory. No model is loaded."""
    with ExitStack() as resources:
        yield Experiment(config, suite or load_suite(config), resources)


def _check_levels(config: Config, names: list[str]) -> None:
    if config.baseline.level is not None and config.baseline.level not in names:
        raise UserError(f"baseline.level is {config.baseline.level!r}, but the levels are {', '.join(names)}")
    if config.grpo.reward == "paper" and len(config.grpo.level_penalties) != len(names):
        raise UserError(f"grpo.level_penalties needs one number for each of {', '.join(names)}")
