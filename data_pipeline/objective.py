"""λ and κ, which turn phase 2's match rates and costs into utilities."""

from statistics import fmean

import numpy as np

from effort_router.core.config import ObjectiveConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Episode, Objective, Step

LEAST_GAIN = 0.01
STEP_WEIGHTS = (0.05, 1.0)


def fit_objective(config: ObjectiveConfig, fixed: list[Episode], steps: list[Step]) -> Objective:
    """From the fixed levels' episodes and the replayed steps, both of training tasks."""
    levels = list(steps[0].evidence)
    success = np.array([fmean(x.success for x in fixed if x.router == level) for level in levels])
    usd = np.array([fmean(x.ledger.usd for x in fixed if x.router == level) for level in levels])
    mean_steps = len(steps) / len({step.task_id for step in steps})
    misses = mean_steps * np.array([fmean(1 - step.evidence[level].match_rate for step in steps) for level in levels])
    best = min(range(len(levels)), key=lambda index: (-success[index], usd[index]))
    return Objective(
        cost_weight=config.cost_weight or cost_weight(success, usd, best),
        step_weight=config.step_weight or (1.0 if mean_steps == 1 else step_weight(success, misses)),
        step_usd=[fmean(step.evidence[level].usd for step in steps) for level in levels],
        mean_steps=mean_steps,
        best_level=levels[best],
    )


def cost_weight(success: np.ndarray, usd: np.ndarray, best: int) -> float:
    """λ: the slope from the cheapest fixed level to the most successful.

    Where paying more gains less than a point, the whole cost range is taken to be worth a point.
    """
    if np.isclose(usd.min(), usd.max(), rtol=1e-9, atol=0):
        raise UserError("every level costs the same on the training tasks, so routing has nothing to save")
    cheapest = usd.argmin()
    if (gain := success[best] - success[cheapest]) < LEAST_GAIN or usd[best] == usd[cheapest]:
        return float(LEAST_GAIN / np.ptp(usd))
    return float(gain / (usd[best] - usd[cheapest]))


def step_weight(success: np.ndarray, misses: np.ndarray) -> float:
    """κ: the slope, across levels, of episode success against missed steps per episode."""
    if np.ptp(misses) < 1e-9:
        return STEP_WEIGHTS[1]
    return float(np.clip(-np.polyfit(misses, success, 1)[0], *STEP_WEIGHTS))
