"""λ and κ, which turn phase 2's match rates and costs into utilities."""

from statistics import fmean

import numpy as np

from effort_router.core.config.training import ObjectiveConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Episode, Objective, Step

LEAST_GAIN = 0.01
STEP_WEIGHTS = (0.05, 1.0)
# κ for imported logs. With few tasks κ stays near it; the prior counts for as much as about ten tasks.
PRIOR_STEP_WEIGHT = 0.5
PRIOR_STRENGTH = 2.0


def fit_objective(config: ObjectiveConfig, fixed: list[Episode], steps: list[Step]) -> Objective:
    """From the fixed levels' episodes and the replayed steps, both of training tasks."""
    levels = list(steps[0].evidence)
    mean_steps = len(steps) / len({step.task_id for step in steps})
    kappa = config.step_weight or (1.0 if mean_steps == 1 else step_weight(fixed, steps))
    step_usd = [fmean(step.evidence[level].usd for step in steps) for level in levels]
    if fixed:
        success = np.array([fmean(x.success for x in fixed if x.router == level) for level in levels])
        usd = np.array([fmean(x.ledger.usd for x in fixed if x.router == level) for level in levels])
    else:  # logs have no outcomes, so a step's match rate stands in, at κ
        success = kappa * np.array([fmean(step.evidence[level].match_rate for step in steps) for level in levels])
        usd = np.array(step_usd)
    best = min(range(len(levels)), key=lambda index: (-success[index], usd[index]))
    return Objective(
        cost_weight=config.cost_weight or cost_weight(success, usd, best),
        step_weight=kappa,
        step_usd=step_usd,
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


def step_weight(fixed: list[Episode], steps: list[Step]) -> float:
    """κ: how much more often a task fails at a level for each step more that the level misses on it.

    The slope is taken within tasks and within levels, so neither hard tasks nor a level that strays harmlessly
    everywhere can tilt it. Miss rates from K samples are noisy, which would flatten it, so that variance is removed.
    """
    levels = list(steps[0].evidence)
    played = {episode.task_id for episode in fixed}
    if not (steps := [step for step in steps if step.task_id in played]):
        return PRIOR_STEP_WEIGHT
    tasks = {task: index for index, task in enumerate(dict.fromkeys(step.task_id for step in steps))}
    failures, misses = np.zeros((2, len(tasks), len(levels)))
    for episode in fixed:
        if episode.task_id in tasks:
            failures[tasks[episode.task_id], levels.index(episode.router)] = 1 - episode.success
    noise = 0.0
    for step in steps:
        misses[tasks[step.task_id]] += [1 - each.match_rate for each in step.evidence.values()]
        noise += sum(
            x.matches * (x.judged - x.matches) / x.judged**2 / (x.judged - 1)
            for x in step.evidence.values()
            if x.judged > 1
        )
    misses -= misses.mean(0)
    misses -= misses.mean(1, keepdims=True)
    signal = max((misses**2).sum() - noise * (1 - 1 / len(levels)), 0)
    slope = ((misses * failures).sum() + PRIOR_STRENGTH * PRIOR_STEP_WEIGHT) / (signal + PRIOR_STRENGTH)
    return float(np.clip(slope, *STEP_WEIGHTS))
