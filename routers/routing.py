"""`routing.json`: how a checkpoint's logits become scores, and its scores a level.

A `utility` router has two reserved tokens for each level and one more. Their calibrated logits, the outputs, are:
the log-odds that the level matches, the log of the step's cost over that level's mean, and what reading on gains.
A `label` router has one token for each level, whose logit is the label's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from effort_router.core.config.models import Level
from effort_router.core.config.training import ViewConfig
from effort_router.core.ledger import MILLION, Price
from effort_router.core.records import Objective
from effort_router.core.switching import switching_usd

FILE = "routing.json"
FORMAT = 1
ZERO_TOKEN = "<|zero|>"

# A label has no price. A factor of e in the cost weight moves the dearest level's logit this far from the cheapest's.
LABEL_BIAS = 5.0
LEAST_LABEL_WEIGHT = 1e-3  # of the trained cost weight

Array = Any  # numpy's or torch's, so that serving and GRPO's gradient go through the same arithmetic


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
    rationale: Literal["before", "after", "none"]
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

    def outputs(self, logits: Array, xp: Any = np) -> Array:
        return _like(logits, self.scales, xp) * logits + _like(logits, self.offsets, xp)

    def step_usd(self, logits: Array, xp: Any = np) -> Array:
        """Each level's predicted cost of this step."""
        levels, mean = len(self.levels), _like(logits, self.objective.step_usd, xp)
        if self.target == "label":
            return mean * xp.ones_like(logits)
        return mean * xp.exp(self.outputs(logits, xp)[..., levels : 2 * levels].clip(max=20))

    def worth(self, logits: Array, cost_weight: float, xp: Any = np) -> Array:
        """Each level's utility at this cost weight; for the `label` target, its biased logit."""
        outputs, objective = self.outputs(logits, xp), self.objective
        if self.target == "label":
            bias = LABEL_BIAS * np.log(max(cost_weight / objective.cost_weight, LEAST_LABEL_WEIGHT))
            return outputs - float(bias / (np.ptp(objective.step_usd) or 1)) * self.step_usd(logits, xp)
        match_rate = (1 + xp.tanh(outputs[..., : len(self.levels)] / 2)) / 2
        return objective.step_weight * match_rate - cost_weight * self.step_usd(logits, xp)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Predicted utilities at the training cost weight; for the `label` target, probabilities."""
        worth = self.worth(logits, self.objective.cost_weight)
        if self.target == "utility":
            return worth
        odds = np.exp(worth - worth.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def charges(self, cost_weight: float, cached: Sequence[float], step: int, unread: int) -> np.ndarray:
        """What the scores leave out, in success: switching to each level, and reading `unread` more tokens."""
        switching = switching_usd(cached, self.level_prices, step, self.objective.mean_steps)
        reading = cost_weight * unread * self.price.input / MILLION if unread else np.inf
        return np.append(cost_weight * np.array(switching), reading)

    def values(self, logits: Array, cost_weight: float, charges: Array, xp: Any = np) -> Array:
        """The router takes the option of highest value: one of the levels or, after them, reading on."""
        worth = self.worth(logits, cost_weight, xp)
        if self.target == "label":
            return worth
        levels = worth - charges[..., :-1]
        more = xp.amax(levels, axis=-1, keepdims=True) + self.outputs(logits, xp)[..., -1:] - charges[..., -1:]
        return xp.concatenate([levels, more], axis=-1)


def _like(logits: Array, numbers: list[float], xp: Any) -> Array:
    return xp.asarray(numbers, dtype=logits.dtype, device=logits.device)


def reserved_tokens(levels: int, target: str) -> list[str]:
    """The outputs' tokens, in order."""
    efforts = [f"<|effort_{index}|>" for index in range(levels)]
    return efforts if target == "label" else [*efforts, *(f"<|cost_{index}|>" for index in range(levels)), "<|more|>"]
