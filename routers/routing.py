"""`routing.json`: how a checkpoint's logits become scores, and its scores a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from effort_router.core.config.models import Level
from effort_router.core.config.training import ViewConfig
from effort_router.core.ledger import Price
from effort_router.core.records import Objective
from effort_router.core.switching import switching_usd

FILE = "routing.json"
FORMAT = 1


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
    token_ids: list[int]  # each level's reserved token
    target: Literal["utility", "label"]
    view: ViewConfig
    rationale: Literal["before", "after", "none"]
    rationale_tokens: int
    objective: Objective
    level_prices: list[Price]
    level_specs: list[Level]  # the model and request parameters of each; none for recorded runs
    shared_cache: bool
    price: Price  # of the router's own tokens
    scale: float
    offsets: list[float]
    cost_weights: list[float]  # evenly spaced in expected cost, cheapest first
    operating_point: OperatingPoint

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Predicted utilities at the training cost weight; for the `label` target, probabilities."""
        if self.target == "utility":
            return self.scale * logits + self.offsets
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def shift(self, cost_weight: float, cached: Sequence[float], step: int) -> np.ndarray:
        """The chosen level maximises `scale * logits + shift`: its score, repriced, less the cost of switching."""
        if self.target == "label":
            return np.zeros(len(self.levels))
        repricing = (cost_weight - self.objective.cost_weight) * np.array(self.objective.step_usd)
        switching = cost_weight * np.array(switching_usd(cached, self.level_prices, step, self.objective.mean_steps))
        return self.offsets - repricing - switching
