"""How figures and policies are written, in the terminal and the report alike."""

from typing import Self

from effort_router.core.ledger import dollars
from effort_router.eval.statistics import Estimate
from effort_router.routers.baselines import BASELINES

NAMES = {"warm": "warm start", "sft": "SFT", "grpo": "GRPO"} | {
    name: baseline.title for name, baseline in BASELINES.items()
}


class Interval(str):
    """An estimate as `value (low to high)`. A CSV gives its `parts` a column each."""

    parts: list[str]

    def __new__(cls, estimate: Estimate, style: str = "+z.1f", unit: str = "", scale: float = 100) -> Self:
        parts = [f"{scale * x:{style}}{unit}" for x in (estimate.value, estimate.low, estimate.high)]
        text = super().__new__(cls, "{} ({} to {})".format(*parts))
        text.parts = parts
        return text


def percent(estimate: Estimate) -> Interval:
    return Interval(estimate, "z.0f", "%")


def router_name(name: str) -> str:
    return NAMES.get(name, name)


def count(tokens: float | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,.0f}"


def per_thousand(usd_per_task: float) -> str:
    return dollars(1000 * usd_per_task)
