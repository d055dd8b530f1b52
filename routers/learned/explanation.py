"""Why a level was chosen: the very figures that chose it."""

from dataclasses import dataclass

from effort_router.core.ledger import dollars
from effort_router.routers.learned.routing import OperatingPoint, Routing
from effort_router.routers.learned.session import Choice


@dataclass(frozen=True)
class LevelFigures:
    success: float | None  # the chance that it gets this step right; a router fitted to hard labels predicts none
    usd: float
    switching_usd: float
    value: float  # the highest wins, unless the point is one fixed level


@dataclass(frozen=True)
class Explanation:
    level: str
    point: str | None  # its name, if it has one
    is_fixed: bool
    cost_weight: float
    step_weight: float
    levels: dict[str, LevelFigures]
    written: str | None = None

    def __str__(self) -> str:
        point = f"the {self.point} point" if self.point else "this point"
        if self.is_fixed:
            reason = f"{self.level}, because {point} always uses it."
        else:
            reason = f"{self.level} has the highest value at {point}, where the cost weight is {self.cost_weight:.3g}."
        sentences = [reason, *(f"{name}: {_in_words(figures)}." for name, figures in self.levels.items())]
        if self.written:
            sentences.append(f"The router wrote: {self.written}")
        return " ".join(sentences)


def _in_words(figures: LevelFigures) -> str:
    success = "" if figures.success is None else f"{figures.success:.0%} success for "
    switching = f" and ${dollars(figures.switching_usd)} to switch" if figures.switching_usd else ""
    return f"{success}${dollars(figures.usd)}{switching}, value {figures.value:.3f}"


def explanation_of(choice: Choice, routing: Routing, point: OperatingPoint, written: str | None) -> Explanation:
    weight, count = routing.cost_weight_at(point), len(routing.levels)
    success = routing.predicts.success(routing.outputs(choice.logits), routing.objective)
    usd, switching = routing.step_usd(choice.logits), routing.charges(1, *choice.situation)
    values = routing.values(choice.logits, weight, choice.charges)[:count]
    levels = {
        name: LevelFigures(success[at], float(usd[at]), float(switching[at]), float(values[at]))
        for at, name in enumerate(routing.levels)
    }
    return Explanation(
        level=point.level or routing.levels[values.argmax()],
        point=next((name for name, each in routing.points.items() if each == point), None),
        is_fixed=point.level is not None,
        cost_weight=weight,
        step_weight=routing.objective.step_weight,
        levels=levels,
        written=written,
    )
