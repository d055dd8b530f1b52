"""`routing.json`: how a checkpoint's logits become scores, and its scores a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from effort_router.core.config.models import Level
from effort_router.core.config.training import RationaleMode, ViewConfig
from effort_router.core.ledger import MILLION, Price
from effort_router.core.records import Objective
from effort_router.core.switching import switching_usd
from effort_router.routers.learned.targets import TARGETS, Array, Target, like

FILE = "routing.json"
FORMAT = 1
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
    operating_point: OperatingPoint

    @property
    def predicts(self) -> Target:
        return TARGETS[self.target]

    def outputs(self, logits: Array, xp: Any = np) -> Array:
        return like(logits, self.scales, xp) * logits + like(logits, self.offsets, xp)

    def step_usd(self, logits: Array, xp: Any = np) -> Array:
        return self.predicts.step_usd(self.outputs(logits, xp), self.objective, xp)

    def worth(self, logits: Array, cost_weight: float, xp: Any = np) -> Array:
        return self.predicts.worth(self.outputs(logits, xp), self.objective, cost_weight, xp)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return self.predicts.scores(self.worth(logits, self.objective.cost_weight))

    def values(self, logits: Array, cost_weight: float, charges: Array, xp: Any = np) -> Array:
        """The router takes the option of highest value: one of the levels or, after them, reading on."""
        return self.predicts.values(self.worth(logits, cost_weight, xp), self.outputs(logits, xp), charges, xp)

    def charges(self, cost_weight: float, cached: Sequence[float], step: int, unread: int) -> np.ndarray:
        """What the scores leave out, in success: switching to each level, and reading `unread` more tokens."""
        switching = switching_usd(cached, self.level_prices, step, self.objective.mean_steps)
        reading = cost_weight * unread * self.price.input / MILLION if unread else np.inf
        return np.append(cost_weight * np.array(switching), reading)


def limits_of(routing: Routing, cost_weight: float | None) -> list[str]:
    """What someone who is about to use this router should know."""
    limits = ["This router was trained against the simulated backbone."] if routing.simulated else []
    if cost_weight is None and (level := routing.operating_point.level):
        limits.append(f"This router's operating point is always-{level}; its run's report says why. See --cost-weight.")
    return limits
