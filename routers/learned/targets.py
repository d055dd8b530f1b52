"""What the router predicts: each level's utility, or Ares's hard label. Its *outputs* are its calibrated logits."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from effort_router.core.records import Objective, Step

Array = Any  # numpy's or torch's, so that serving and GRPO's gradient go through the same arithmetic


def like(array: Array, numbers: Any, xp: Any) -> Array:
    return xp.asarray(numbers, dtype=array.dtype, device=array.device)


class Target(ABC):
    is_priced: ClassVar[bool]  # its worth is in success, so it can be calibrated and can weigh reading on
    temperature: ClassVar[float]  # at which GRPO explores

    def tokens(self, levels: int) -> list[str]:
        """The outputs' reserved tokens, in order."""
        return [f"<|effort_{index}|>" for index in range(levels)]

    @abstractmethod
    def wanted(self, step: Step, objective: Objective) -> list[float]:
        """What SFT should make of each output at this step."""

    @abstractmethod
    def taught_level(self, step: Step, objective: Objective) -> str | None:
        """None where the step teaches nothing."""

    def success(self, outputs: np.ndarray, objective: Objective) -> list[float | None]:
        """Each level's chance of getting one step right, if that is predicted."""
        return [None] * len(objective.step_usd)

    @abstractmethod
    def step_usd(self, outputs: Array, objective: Objective, xp: Any) -> Array:
        """Each level's predicted cost of this step."""

    @abstractmethod
    def worth(self, outputs: Array, objective: Objective, cost_weight: Array, xp: Any) -> Array:
        """Of each level at this cost weight."""

    @abstractmethod
    def scores(self, worth: np.ndarray) -> np.ndarray:
        """The levels' worth as users are shown it."""

    @abstractmethod
    def values(self, worth: Array, outputs: Array, charges: Array, xp: Any) -> Array:
        """Of each option, after the charges for switching and for reading on."""


class Utility(Target):
    """The outputs are the log-odds that each level matches, the log of its cost over its mean cost, and what reading
    on gains. A router that drafts has more after these: see drafts.py."""

    is_priced = True
    temperature = 0.05  # utilities differ by hundredths
    LEAST_COST_RATIO = 0.01  # a free call has no logarithm

    def tokens(self, levels: int) -> list[str]:
        return [*super().tokens(levels), *(f"<|cost_{index}|>" for index in range(levels)), "<|more|>"]

    def wanted(self, step: Step, objective: Objective) -> list[float]:
        """Match rates, not their log-odds. The gain of reading on is not known yet."""
        evidence = step.evidence.values()
        ratios = [each.usd / mean if mean else 1 for each, mean in zip(evidence, objective.step_usd, strict=True)]
        return [*(each.match_rate for each in evidence), *np.log(np.maximum(ratios, self.LEAST_COST_RATIO)), np.nan]

    def taught_level(self, step: Step, objective: Objective) -> str | None:
        return list(step.evidence)[int(np.argmax(objective.utilities(step)))]

    def success(self, outputs: np.ndarray, objective: Objective) -> list[float | None]:
        return self.match_rates(outputs, objective, np).tolist()

    def match_rates(self, outputs: Array, objective: Objective, xp: Any) -> Array:
        log_odds = outputs[..., : len(objective.step_usd)]
        return (1 + xp.tanh(log_odds / 2)) / 2  # the sigmoid, which numpy lacks

    def step_usd(self, outputs: Array, objective: Objective, xp: Any) -> Array:
        levels = len(objective.step_usd)
        log_ratios = outputs[..., levels : 2 * levels]
        return like(outputs, objective.step_usd, xp) * xp.exp(log_ratios.clip(max=20))

    def worth(self, outputs: Array, objective: Objective, cost_weight: Array, xp: Any) -> Array:
        match_rates = self.match_rates(outputs, objective, xp)
        return objective.step_weight * match_rates - cost_weight * self.step_usd(outputs, objective, xp)

    def scores(self, worth: np.ndarray) -> np.ndarray:
        return worth

    def values(self, worth: Array, outputs: Array, charges: Array, xp: Any) -> Array:
        count = worth.shape[-1]
        levels = worth - charges[..., :count]
        gain = outputs[..., 2 * count, None] - charges[..., count, None]
        reading_on = xp.amax(levels, axis=-1, keepdims=True) + gain
        return xp.concatenate([levels, reading_on], axis=-1)


class HardLabel(Target):
    """The outputs are the labels' logits."""

    is_priced = False
    temperature = 1.0
    BIAS = 5.0  # a factor of e in the cost weight moves the dearest level's logit this far from the cheapest's
    LEAST_WEIGHT = 1e-3  # of the trained cost weight

    def wanted(self, step: Step, objective: Objective) -> list[float]:
        return [float(level == step.label) for level in step.evidence]

    def taught_level(self, step: Step, objective: Objective) -> str | None:
        return step.label

    def step_usd(self, outputs: Array, objective: Objective, xp: Any) -> Array:
        return like(outputs, objective.step_usd, xp) * xp.ones_like(outputs)

    def worth(self, outputs: Array, objective: Objective, cost_weight: Array, xp: Any) -> Array:
        bias = self.BIAS * np.log(np.maximum(cost_weight / objective.cost_weight, self.LEAST_WEIGHT))
        per_usd = like(outputs, bias / (np.ptp(objective.step_usd) or 1), xp)
        return outputs - per_usd * self.step_usd(outputs, objective, xp)

    def scores(self, worth: np.ndarray) -> np.ndarray:
        odds = np.exp(worth - worth.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def values(self, worth: Array, outputs: Array, charges: Array, xp: Any) -> Array:
        return worth


UTILITY = Utility()
TARGETS: dict[str, Target] = {"utility": UTILITY, "label": HardLabel()}
