"""Why a level was chosen: the very figures that chose it."""

from dataclasses import dataclass

import numpy as np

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
    drafting_value: float | None = None  # of trying the cheapest level first, where that was an option
    after_draft: bool = False  # the figures are those after reading a draft, whose own cost is spent
    is_unread_draft: bool = False  # the level is that of a draft which is dearer than the router's own choice

    def __str__(self) -> str:
        point = f"the {self.point} point" if self.point else "this point"
        if self.is_unread_draft:
            reason = f"{self.level}, because the draft is already paid for, and no higher level was chosen."
        elif self.is_fixed:
            reason = f"{self.level}, because {point} always uses it."
        else:
            reason = f"{self.level} has the highest value at {point}, where the cost weight is {self.cost_weight:.3g}."
        sentences = [reason, *(f"{name}: {_in_words(figures)}." for name, figures in self.levels.items())]
        if self.after_draft:
            sentences.insert(0, "The router has read the draft, which is paid for.")
        if self.drafting_value is not None:
            sentences.append(f"Trying {next(iter(self.levels))} first has the value {self.drafting_value:.3f}.")
        if self.written:
            sentences.append(f"The router wrote: {self.written}")
        return " ".join(sentences)


def _in_words(figures: LevelFigures) -> str:
    success = "" if figures.success is None else f"{figures.success:.0%} success for "
    switching = f" and ${dollars(figures.switching_usd)} to switch" if figures.switching_usd else ""
    return f"{success}${dollars(figures.usd)}{switching}, value {figures.value:.3f}"


def explanation_of(
    choice: Choice, level: str, routing: Routing, point: OperatingPoint, written: str | None
) -> Explanation:
    weight, count = routing.cost_weight_at(point), len(routing.levels)
    judging = choice.situation.draft == "made"
    outputs = routing.predictions(choice.logits, judging)
    success = routing.predicts.success(outputs, routing.objective)
    usd = routing.predicts.step_usd(outputs, routing.objective, np)
    options, own = (
        routing.values(choice.logits, weight, choice.charges),
        slice(-count, None) if judging else slice(count),
    )
    values, switching = options[own], routing.charges(1, *choice.situation)[own]
    levels = {
        name: LevelFigures(success[at], float(usd[at]), float(switching[at]), float(values[at]))
        for at, name in enumerate(routing.levels)
    }
    return Explanation(
        level=level,
        point=routing.name_of(point),
        is_fixed=point.level is not None,
        cost_weight=weight,
        step_weight=routing.objective.step_weight,
        levels=levels,
        written=written,
        drafting_value=float(options[count + 1]) if choice.situation.draft == "possible" else None,
        after_draft=judging,
        is_unread_draft=level != (point.level or routing.levels[values.argmax()]),
    )
