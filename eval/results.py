"""`results.json`. The terminal table and the report are drawn from it alone. `None` is unknown or undefined."""

from dataclasses import dataclass
from typing import Literal

from effort_router.core.ledger import Ledger
from effort_router.eval.statistics import Estimate
from effort_router.routers.baselines import BASELINES
from effort_router.routers.baselines.interface import Fitting
from effort_router.routers.learned.routing import OperatingPoint

FORMAT = 1
FEWEST_TEST_TASKS = 30  # below this a bootstrap interval is too narrow to trust
CONTROLS = [name for name, baseline in BASELINES.items() if baseline.control]


@dataclass(frozen=True)
class Summary:
    """One policy's means per task."""

    name: str
    success: float
    usd: float
    ledger: Ledger
    steps: float
    level_shares: dict[str, float]
    endings: dict[str, int]  # of all its episodes, those that a crash removed too
    pass_k: list[float]  # for k from 1 up, where trials are fresh draws


@dataclass(frozen=True)
class WholeFile:
    """A fixed level over every complete task of a recorded file."""

    level: str
    success: float
    output_tokens: float | None
    usd: float


@dataclass(frozen=True)
class Figures:
    """A checkpoint or a baseline router on the test tasks."""

    name: str
    validation_lift: float
    lift: Estimate
    lift_without_router_cost: float
    apgr: Estimate | None
    saving_at_equal_success: Estimate
    curve: list[Summary]
    shown: int  # the point that stands for it in tables: its operating point, or else the middle one


@dataclass(frozen=True)
class Selection:
    """What validation tasks chose: a router or a fixed level."""

    router: str | None
    level: str | None
    baseline: str
    tolerance: float
    usd_per_task: float | None  # a budget, which takes the tolerance's place
    within_budget: bool
    more_validation_tasks: int | None
    checkpoint: str | None  # the one in router/; None if no learned router took part
    point: OperatingPoint | None  # where router/ routes


@dataclass(frozen=True)
class Deployment(Selection):
    """The choice on test tasks, against the baseline level."""

    summary: Summary
    baseline_summary: Summary
    success_change: Estimate
    saving: Estimate
    random_mix_success: float  # at the same cost
    above_random_mix: Estimate
    break_even_router_price: float | None  # USD per million router tokens


@dataclass(frozen=True)
class ExampleStep:
    level: str
    usd: float
    observation: str  # its kind, where text is not shown
    action: str


@dataclass(frozen=True)
class Example:
    title: str
    success: float
    ending: str
    steps: list[ExampleStep]


@dataclass(frozen=True)
class Behaviour:
    """What the best router did, at its shown point. Each entry counts the steps taken at each level."""

    router: str
    by_step: dict[str, list[int]]
    by_action: dict[str, list[int]]
    by_observation: dict[str, list[int]]
    examples: list[Example]


@dataclass(frozen=True)
class Results:
    format: int
    suite: str
    simulated: bool
    measures: Literal["success", "agreement"]
    notes: list[str]
    levels: list[str]
    tasks: dict[str, int]
    trials: int
    test_prompts: int  # distinct ones, after crashes
    left_out: int  # trials of a test task in which some policy crashed
    router_base: str | None
    router_price: float | None  # USD per million new tokens
    whole_file: list[WholeFile]
    fixed: list[Summary]
    checkpoints: list[Figures]
    baselines: list[Figures]
    deployment: Deployment
    folds: list[Selection]  # under cross-validation, each fold's; the deployment then pools them
    behaviour: Behaviour | None
    sale_shares: dict[str, list[int]]  # the tasks that each level won, by their place in the order
    fitting: Fitting

    @property
    def routers(self) -> list[Figures]:
        return self.checkpoints + self.baselines

    @property
    def too_few(self) -> bool:
        return self.test_prompts < FEWEST_TEST_TASKS


def best_router(routers: list[Figures], chosen: str | None) -> Figures | None:
    """The router that was chosen, or else the one with the most lift on validation tasks."""
    real = [each for each in routers if each.name not in CONTROLS]
    return max(real, key=lambda each: (each.name == chosen, each.validation_lift), default=None)
