"""`routing.json`: how a checkpoint's logits become scores, and its scores a level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from effort_router.core.config.models import Level
from effort_router.core.config.training import RationaleMode, ViewConfig
from effort_router.core.errors import UserError
from effort_router.core.ledger import MILLION, Price
from effort_router.core.records import Objective
from effort_router.core.switching import switching_usd
from effort_router.routers.learned.targets import TARGETS, Array, Target, like

FILE = "routing.json"
WARM = "warm"  # the warm start's name and folder, beside those of the stages
FORMAT = 2  # adds the fields that have defaults
POINTS = ("safe", "likely", "thrifty")
ZERO_TOKEN = "<|zero|>"


@dataclass(frozen=True)
class OperatingPoint:
    """Route at this cost weight, or keep to one level."""

    cost_weight: float | None = None
    level: str | None = None


@dataclass(frozen=True)
class Routing:
    format: int
    base: str
    simulated: bool
    levels: list[str]
    baseline: str  # the level that the router replaces
    token_ids: list[int]  # each output's reserved token
    zero_token_id: int  # its logit is always 0, so a server's log-probabilities give the others' logits
    target: Literal["utility", "label"]
    view: ViewConfig
    rationale: RationaleMode
    rationale_tokens: int
    objective: Objective
    level_prices: list[Price]
    level_specs: list[Level]  # the model and request parameters of each; none for recorded runs
    shared_cache: bool
    price: Price  # of the router's own tokens
    scales: list[float]
    offsets: list[float]
    cost_weights: list[float]  # evenly spaced in expected cost, cheapest first
    operating_point: OperatingPoint  # the default
    effort_updates: bool = False
    points: dict[str, OperatingPoint] = field(default_factory=dict)  # by name, once evaluation has chosen them
    shared_text: list[int] = field(default_factory=list)  # checksums of what the view leaves out
    clipped: dict[str, float] = field(default_factory=dict)  # the share of training requests and observations
    fluent: bool = True  # False where the base lost layers or was never trained to write, so its text is nonsense

    def point_named(self, name: str | None, cost_weight: float | None = None) -> OperatingPoint:
        """The point that a user asks for by its name or its cost weight, or else the default."""
        if name is not None and cost_weight is not None:
            raise UserError("give a point or a cost weight, not both")
        if cost_weight is not None:
            if not 0 <= cost_weight < math.inf:
                raise UserError(f"the cost weight must be a finite number, 0 or more, not {cost_weight}")
            return OperatingPoint(cost_weight)
        if name is None:
            return self.operating_point
        if name not in POINTS:
            raise UserError(f"the points are {', '.join(POINTS)}, not {name!r}")
        if name not in self.points:
            raise UserError(f"this checkpoint has no {name} point; `effort-router eval` chooses the points of router/")
        return self.points[name]

    def cost_weight_at(self, point: OperatingPoint) -> float:
        return self.objective.cost_weight if point.cost_weight is None else point.cost_weight

    @property
    def predicts(self) -> Target:
        return TARGETS[self.target]

    def outputs(self, logits: Array, xp: Any = np) -> Array:
        return like(logits, self.scales, xp) * logits + like(logits, self.offsets, xp)

    def step_usd(self, logits: Array, xp: Any = np) -> Array:
        return self.predicts.step_usd(self.outputs(logits, xp), self.objective, xp)

    def worth(self, logits: Array, cost_weight: Array, xp: Any = np) -> Array:
        return self.predicts.worth(self.outputs(logits, xp), self.objective, cost_weight, xp)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return self.predicts.scores(self.worth(logits, self.objective.cost_weight))

    def values(self, logits: Array, cost_weight: Array, charges: Array, xp: Any = np) -> Array:
        """The router takes the option of highest value: one of the levels or, after them, reading on."""
        return self.predicts.values(self.worth(logits, cost_weight, xp), self.outputs(logits, xp), charges, xp)

    def charges(self, cost_weight: Array, cached: Sequence[float], step: int, unread: int) -> np.ndarray:
        """What the scores leave out, in success: switching to each level, and reading `unread` more tokens.

        A column of cost weights gives a row for each.
        """
        switching = switching_usd(cached, self.level_prices, step, self.objective.mean_steps)
        charges = cost_weight * np.array([*switching, unread * self.price.input / MILLION])
        if not unread:
            charges[..., -1] = np.inf
        return charges


def limits_of(routing: Routing, point: OperatingPoint) -> list[str]:
    """What someone who is about to use this router should know."""
    limits = ["This router was trained against the simulated backbone."] if routing.simulated else []
    if point.level:
        limits.append(f"This router's operating point is always-{point.level}; its run's report says why. See --point.")
    return limits
