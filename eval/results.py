"""`results.json`. The terminal table and the report are drawn from it alone."""

from dataclasses import dataclass

from effort_router.eval.head_to_head import Summary
from effort_router.eval.statistics import Estimate
from effort_router.routers.routing import OperatingPoint

FORMAT = 1


@dataclass(frozen=True)
class WholeFile:
    """A fixed level over every complete task of a recorded file."""

    level: str
    success: float
    output_tokens: float | None
    usd: float


@dataclass(frozen=True)
class Checkpoint:
    name: str
    validation_lift: float
    lift: Estimate
    lift_without_router_cost: float
    curve: list[Summary]


@dataclass(frozen=True)
class Deployment:
    """The chosen checkpoint at its operating point, against the baseline level."""

    checkpoint: str
    point: OperatingPoint
    baseline: str
    tolerance: float
    more_validation_tasks: int | None
    summary: Summary
    success_change: Estimate
    saving: Estimate
    random_mix_success: float
    break_even_router_price: float | None  # USD per million router tokens


@dataclass(frozen=True)
class Results:
    format: int
    suite: str
    simulated: bool
    notes: list[str]
    levels: list[str]
    tasks: dict[str, int]
    router_base: str
    router_price: float  # USD per million new tokens
    whole_file: list[WholeFile]
    fixed: list[Summary]
    checkpoints: list[Checkpoint]
    deployment: Deployment
