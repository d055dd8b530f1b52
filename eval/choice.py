"""What to deploy, chosen on validation tasks alone."""

from dataclasses import dataclass

from effort_router.core.config.training import BaselineConfig
from effort_router.eval.calibration import cheapest_safe_point
from effort_router.eval.outcomes import FIXED, Outcomes
from effort_router.eval.statistics import COST


@dataclass(frozen=True)
class Pick:
    """Point `point` of router `name`, or of the fixed levels."""

    name: str
    point: int
    more_tasks: int | None = None
    within_budget: bool = True


def pick(validation: Outcomes, routers: list[str], config: BaselineConfig) -> Pick:
    """Each fixed level and each router is calibrated apart, and the cheapest that passes wins. Ties go to a level."""
    fixed, baseline = validation.fixed[..., :2], validation.levels.index(validation.baseline)
    passed, more = [Pick(FIXED, baseline)], []
    families = [(FIXED, level, fixed[:, [level]]) for level in range(fixed.shape[1])]
    for name, offset, routed in families + [(name, 0, validation.curves[name][..., :2]) for name in routers]:
        point, tasks = cheapest_safe_point(routed, fixed[:, baseline], config.tolerance)
        passed += [] if point is None else [Pick(name, offset + point)]
        more += [tasks] if tasks else []
    if len(passed) == 1:
        return Pick(FIXED, baseline, min(more, default=None))
    tables = validation.curves | {FIXED: fixed}
    return min(passed, key=lambda each: tables[each.name][:, each.point, COST].mean())
