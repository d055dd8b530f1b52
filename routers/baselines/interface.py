"""What a baseline is given, and what it gives back to be played."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from effort_router.core.config import Config
from effort_router.core.config.base import Section
from effort_router.core.episode import Attempt, Router
from effort_router.core.ledger import Ledger
from effort_router.core.records import Episode, Split, Step, Task, Trajectory
from effort_router.envs.suite import Suite
from effort_router.routers.baselines.writer import Writer

T = TypeVar("T")
R = TypeVar("R")

Start = Callable[[Task, int], Router]  # for one episode, given a seed. Only the oracle may look at the task.


@dataclass(frozen=True)
class Life:
    """An EoM agent's wealth after each training episode, from the one in which it was born."""

    level: str
    born: int
    wealth: list[float]


@dataclass(frozen=True)
class Fitting:
    """How the routers came to be."""

    curves: dict[str, list[float]]  # SFT's loss and GRPO's reward at each optimiser step
    ledgers: dict[str, Ledger]  # all that fitting SALE or EoM took
    sale_weights: dict[str, float]
    eom_lives: list[Life]


@dataclass(frozen=True)
class Fitted(Generic[T]):
    state: T
    ledger: Ledger  # of the fitting
    stamp: int = 0


class Ground(Protocol):
    """The run, as far as a baseline may know it."""

    config: Config
    suite: Suite
    levels: list[str]
    fitting: Fitting  # for the report; a baseline adds to it

    @property
    def outcomes(self) -> dict[str, np.ndarray]:
        """Each training task's [levels, 2] of cost and success."""

    @property
    def means(self) -> np.ndarray: ...

    @property
    def baseline(self) -> str: ...

    @property
    def cost_weight(self) -> float: ...

    @property
    def writer(self) -> Writer: ...

    def labelled(self, *splits: Split) -> list[tuple[Trajectory, list[Step]]]:
        """Phase 2's table for the tasks of these splits."""

    @property
    def step_weight(self) -> float: ...

    def split_of(self, task: Task) -> Split: ...

    def sample(self, count: int) -> list[str]:
        """Up to `count` training tasks, in a seeded order."""

    async def attempt(self, attempt: Attempt) -> tuple[Episode, Trajectory]: ...

    def map(self, work: Callable[[T], Awaitable[R]], items: Sequence[T], title: str | None) -> list[R]: ...

    def saved(self, name: str, settings: Section, kind: type[Fitted[T]], fit: Callable[[], Fitted[T]]) -> T:
        """What `fit` gives, which is kept until a setting that it depends on changes."""


Points = list[tuple[str, Start]]  # named, cheapest first


@dataclass(frozen=True)
class Remembering:
    """Points with a memory each. `new_trial` gives them empty, with a function to call after each `wave` of tasks."""

    new_trial: Callable[[], tuple[Points, Callable[[], None]]]
    wave: int


class Weighing(Router, Protocol):
    def alike_at(self, cost_weights: np.ndarray) -> np.ndarray:
        """For each of these cost weights, whether every choice so far would have been the same."""


@dataclass(frozen=True)
class Curve:
    """One router at several cost weights, cheapest first. `start` takes the weight, the task and a seed."""

    start: Callable[[float, Task, int], Weighing]
    weights: list[float]


@dataclass(frozen=True)
class Baseline:
    title: str
    enter: Callable[[Ground], Points | Curve | Remembering]
    check: Callable[[Config, Suite], None] = lambda config, suite: None  # raises, before anything is paid for
    writes: bool = False  # it needs the writer
    guides: Callable[[Config], bool] = lambda config: False  # it hands the backbone text
    needs_outcomes: bool = False
    needs_labels: bool = False
    control: bool = False  # it ignores its input or knows the outcomes, so it is never called the best
    note: str | None = None
