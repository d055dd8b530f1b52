"""`results.json`. The terminal table and the report are drawn from it alone. `None` is unknown or undefined."""

from dataclasses import dataclass, field
from typing import Literal

from effort_router.core.ledger import Ledger
from effort_router.core.records import DraftTally
from effort_router.core.splits import FEWEST_TEST_TASKS
from effort_router.eval.statistics import Estimate
from effort_router.routers.baselines import BASELINES
from effort_router.routers.baselines.interface import Fitting
from effort_router.routers.learned.routing import OperatingPoint

FORMAT = 1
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
    drafts: DraftTally | None = None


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
    shown: int  # the point that stands for it in tables
    gain: Estimate | None = None  # in lift, over the best of the checkpoints before it


@dataclass(frozen=True)
class Selection:
    """What calibration chose: a router or a fixed level."""

    router: str | None
    level: str | None
    baseline: str
    tolerance: float
    usd_per_task: float | None  # a budget, which takes the tolerance's place
    within_budget: bool
    checkpoint: str | None  # the one in router/; None if no learned router took part
    point: OperatingPoint | None  # where router/ routes by default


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
    loss: Estimate | None = None  # in tasks; on logs, in conversations that gain a wrong step


@dataclass(frozen=True)
class SideBySide:
    """At one point: the earlier router and then the new against the baseline level, and the new against the earlier."""

    savings: list[Estimate]
    losses: list[Estimate]


@dataclass(frozen=True)
class Previous:
    tasks: int
    seen: int  # test tasks that it had learned from, which are left out
    points: dict[str, SideBySide]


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
    """What the best router did at one point. Each entry counts the steps taken at each level."""

    router: str
    by_step: dict[str, list[int]]
    by_action: dict[str, list[int]]
    by_observation: dict[str, list[int]]
    examples: list[Example]
    at: str | None = None  # the point


@dataclass(frozen=True)
class ToolAgreement:
    """On logs: the test steps that took one kind of action, and how often each level repeats them."""

    action: str
    steps: int
    agreement: list[float]


@dataclass(frozen=True)
class Bill:
    """What a verdict needs beside the figures."""

    tasks_per_month: int
    spent_usd: float  # on models, by the whole run directory
    doubtful_usd: float  # that may have been billed too
    serve: str | None  # the command that serves router/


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
    points: dict[str, Deployment] = field(default_factory=dict)  # `safe`, `likely` and `thrifty`
    calibration_tasks: int | None = None
    more_tasks: int | None = None  # about how many more in all would prove `likely`
    bill: Bill | None = None
    tools: list[ToolAgreement] = field(default_factory=list)
    previous: Previous | None = None

    @property
    def routers(self) -> list[Figures]:
        return self.checkpoints + self.baselines

    @property
    def too_few(self) -> bool:
        return self.test_prompts < FEWEST_TEST_TASKS


def best_router(routers: list[Figures], chosen: str | None) -> Figures | None:
    """The router that was saved, or else the one with the most lift on validation tasks."""
    real = [each for each in routers if each.name not in CONTROLS]
    return max(real, key=lambda each: (each.name == chosen, each.validation_lift), default=None)
