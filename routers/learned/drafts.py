"""What it is worth to try the cheapest level first, read that draft, and then keep it or go higher.

A router that drafts predicts each level's success and cost twice: from the conversation, and again after the draft.
Before a draft, it values that second choice by how far drafts moved its predictions on held-out steps.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from effort_router.core.records import Objective, Step
from effort_router.routers.learned.targets import UTILITY, Array, like

SURPRISES = 48
LEAST_GAIN = 0.002  # of a step's chance of success. A draft delays the reply, so it must be worth something.


@dataclass(frozen=True)
class Drafting:
    surprises: list[list[float]]  # for some held-out steps, the outputs after the draft less those before it
    read_tokens: float  # of a mean draft
    output_tokens: float | None  # of the median draft, which stands in for an unknown count; None if none was known

    @cached_property
    def _surprises(self) -> np.ndarray:
        return np.array(self.surprises)

    def shown_tokens(self, output_tokens: float | None) -> float | None:
        """The length that the router is shown, which is none unless it was trained on lengths."""
        return self.output_tokens and (self.output_tokens if output_tokens is None else output_tokens)

    def value(
        self, outputs: Array, levels: Array, switching: Array, objective: Objective, cost_weight: Array, xp: Any
    ) -> Array:
        """Of drafting. `levels` is each level's value with no draft, and `switching` the charge for the cheapest."""
        count = levels.shape[-1]
        is_higher = like(outputs, np.arange(count) > 0, xp)
        price = cost_weight * UTILITY.step_usd(outputs, objective, xp)[..., :1] + switching
        once_paid = xp.concatenate([levels[..., :1], levels[..., 1:] - price], axis=-1)

        after = outputs[..., None, : 2 * count] + like(outputs, self._surprises, xp)  # [..., surprises, outputs]
        rates, usd = UTILITY.match_rates(after, objective, xp), UTILITY.step_usd(after, objective, xp) * is_higher
        # A draft brings good news as often as bad.
        rates, usd = (each - xp.mean(each, axis=-2, keepdims=True) for each in (rates, usd))
        # A level at a time, since a maximum along so short an axis is slow. Each is [..., surprises].
        worths = (
            once_paid[..., level, None] + objective.step_weight * rates[..., level] - cost_weight * usd[..., level]
            for level in range(count)
        )
        return xp.mean(reduce(xp.maximum, worths), axis=-1, keepdims=True)


def draft_tokens(levels: int) -> list[str]:
    """The reserved tokens of the outputs after a draft. They follow the others."""
    return [token.replace("<|", "<|draft_") for token in UTILITY.tokens(levels)[:-1]]


def wanted_after_draft(step: Step, objective: Objective) -> list[float]:
    """As `Utility.wanted`, but with the draft's own verdict for its level's rate."""
    assert step.draft
    return [float(step.draft.right), *UTILITY.wanted(step, objective)[1:]]


def after_draft(outputs: Array, levels: int, xp: Any = np) -> Array:
    """The outputs after a draft, laid out as those before it. The draft is paid for, so its level now costs nothing."""
    paid = np.where(np.arange(2 * levels) == levels, -np.inf, 0)
    return outputs[..., 2 * levels + 1 :] + like(outputs, paid, xp)


def surprises_of(before: np.ndarray, after: np.ndarray) -> list[list[float]]:
    """From [steps, outputs] of each kind: steps that are spread evenly from the worst news to the best."""
    moved = after - before[:, : after.shape[1]]
    in_order = moved[np.argsort(moved[:, 0])]
    middles = (np.arange(SURPRISES) + 0.5) * len(moved) / SURPRISES
    return in_order[middles.astype(int)].round(4).tolist()
