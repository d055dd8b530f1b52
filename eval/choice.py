"""What to deploy, chosen on validation tasks alone."""

from dataclasses import dataclass

import numpy as np

from effort_router.core.config.training import BaselineConfig
from effort_router.eval.calibration import choose_point
from effort_router.eval.outcomes import FIXED, Outcomes


@dataclass(frozen=True)
class Pick:
    """Point `point` of router `name`, or of the fixed levels."""

    name: str
    point: int
    more_tasks: int | None = None
    within_budget: bool = True


def pick(validation: Outcomes, routers: list[str], config: BaselineConfig) -> Pick:
    """All candidates are calibrated together, so that none passes by the luck of many. Ties go to a fixed level."""
    tables = {FIXED: validation.fixed} | {name: validation.curves[name] for name in routers}
    candidates = [(name, point) for name, table in tables.items() for point in range(table.shape[1])]
    joined = np.concatenate(list(tables.values()), axis=1)
    chosen = choose_point(joined, validation.fixed, validation.levels.index(validation.baseline), config)
    name, point = (FIXED, chosen.level or 0) if chosen.point is None else candidates[chosen.point]
    return Pick(name, point, chosen.more_tasks, chosen.within_budget)
