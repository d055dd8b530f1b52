"""Settings of evaluation and of the baseline routers."""

from pydantic import Field, PositiveInt

from effort_router.core.config.base import Section

RouterNames = list[str] | None


class EvalConfig(Section):
    points: int = Field(7, ge=2, le=200)
    trials: PositiveInt = 1
    resamples: int = Field(2000, ge=100, le=100_000)


class SaleConfig(Section):
    """Strategy auctions."""


class EomConfig(Section):
    """Economy of Minds."""


class WriterConfig(Section):
    """The model that writes the baselines' text."""
