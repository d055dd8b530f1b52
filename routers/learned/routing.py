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
from effort_router.routers.learned.drafts import LEAST_GAIN, Drafting, after_draft, draft_tokens
from effort_router.routers.learned.targets import TARGETS, Array, Target, like

FILE = "routing.json"
WARM = "warm"  # the warm start's name and folder, beside those of the stages
FORMAT = 2  # adds the fields that have defaults
POINTS = ("safe", "likely", "thrifty")
ZERO_TOKEN = "<|zero|>"

DraftState = Literal["ruled_out", "possible", "made"]


@dataclass(frozen=True)
class OperatingPoint:
    """Route at this cost weight, or keep to one level."""

    cost_weight: float | None = None
    level: str | None = None
    undrafted: "OperatingPoint | None" = None  # what keeps the same promise for a caller that makes no drafts
    fallback: str | None = None  # a level below the baseline that keeps it too, for a step that gets no decision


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
    drafting: Drafting | None = None
    bfloat16: bool | None = None  # whether it was trained in bfloat16, which format 1 does not say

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

    def name_of(self, point: OperatingPoint) -> str | None:
        return next((name for name, each in self.points.items() if each == point), None)

    def cost_weight_at(self, point: OperatingPoint) -> float:
        return self.objective.cost_weight if point.cost_weight is None else point.cost_weight

    @property
    def predicts(self) -> Target:
        return TARGETS[self.target]

    @property
    def is_cost(self) -> list[bool]:
        """For each output, whether it predicts a cost."""
        count = len(self.levels)
        tokens = self.predicts.tokens(count) + (draft_tokens(count) if self.drafting else [])
        return ["cost_" in token for token in tokens]

    def outputs(self, logits: Array, xp: Any = np) -> Array:
        return like(logits, self.scales, xp) * logits + like(logits, self.offsets, xp)

    def predictions(self, logits: np.ndarray, judging: bool = False) -> np.ndarray:
        """The outputs that hold before a draft or, with `judging`, after one."""
        outputs = self.outputs(logits)
        return after_draft(outputs, len(self.levels)) if judging else outputs

    def scores(self, logits: np.ndarray, judging: bool = False) -> np.ndarray:
        worth = self.predicts.worth(self.predictions(logits, judging), self.objective, self.objective.cost_weight, np)
        return self.predicts.scores(worth)

    @property
    def options(self) -> int:
        """The levels and reading on. With drafts there follow drafting, and the levels again for after a draft."""
        return 2 * len(self.levels) + 2 if self.drafting else len(self.levels) + 1

    def values(self, logits: Array, cost_weight: Array, charges: Array, xp: Any = np) -> Array:
        """Of each of the `options`. The router takes the highest."""
        outputs, objective, count = self.outputs(logits, xp), self.objective, len(self.levels)
        values = self.predicts.values(self.predicts.worth(outputs, objective, cost_weight, xp), outputs, charges, xp)
        if not self.drafting:
            return values
        levels = values[..., :count]
        drafting = xp.zeros_like(levels[..., :1]) - charges[..., count + 1, None]
        if xp.isfinite(drafting).any():  # it is the dearest value to work out, and is often not open
            drafting = drafting + self.drafting.value(outputs, levels, charges[..., :1], objective, cost_weight, xp)
        # Reading on gains the same with a draft as without, so `level` is right for a caller that makes none.
        best = xp.maximum(xp.amax(levels, axis=-1, keepdims=True), drafting)
        reading_on = best + outputs[..., 2 * count, None] - charges[..., count, None]
        judged = self.predicts.worth(after_draft(outputs, count, xp), objective, cost_weight, xp)
        return xp.concatenate([levels, reading_on, drafting, judged - charges[..., count + 2 :]], axis=-1)

    def charges(
        self, cost_weight: Array, cached: Sequence[float], step: int, unread: int, draft: DraftState = "ruled_out"
    ) -> np.ndarray:
        """What the scores leave out of each option, in success: switching, and reading `unread` tokens or a draft.

        An option that is not open has an infinite charge. A column of cost weights gives a row for each.
        """
        count, per_token = len(self.levels), self.price.input / MILLION
        switching = switching_usd(cached, self.level_prices, step, self.objective.mean_steps)
        usd, is_open = [*switching, unread * per_token], [draft != "made"] * count + [unread > 0]
        least_gain = np.zeros(self.options)
        if self.drafting:
            usd += [self.drafting.read_tokens * per_token, 0, *switching[1:]]
            is_open += [draft == "possible"] + [draft == "made"] * count
            least_gain[count + 1] = LEAST_GAIN * self.objective.step_weight
        return np.where(is_open, cost_weight * np.array(usd) + least_gain, np.inf)


def limits_of(routing: Routing, point: OperatingPoint) -> list[str]:
    """What someone who is about to use this router should know."""
    limits = ["This router was trained against the simulated backbone."] if routing.simulated else []
    if point.level:
        limits.append(f"This router's operating point is always-{point.level}; its run's report says why. See --point.")
    return limits
