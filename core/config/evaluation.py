"""Settings of evaluation and of the baseline routers."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from effort_router.core.config.base import Section
from effort_router.core.config.models import Assistant
from effort_router.core.ledger import Price

if TYPE_CHECKING:
    from effort_router.core.config import Config

Chance = Annotated[float, Field(ge=0, le=1)]
RouterNames = Annotated[
    list[str] | None, BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names)
]


def names_router(config: "Config", name: str) -> bool:
    return bool({name, "all"} & set(["learned"] if config.routers is None else config.routers))


def trains_router(config: "Config") -> bool:
    """Whether evaluation needs this run's own SFT and GRPO."""
    return names_router(config, "learned") and config.eval.checkpoint is None


class EvalConfig(Section):
    points: int = Field(7, ge=2, le=200)
    trials: int = Field(1, ge=1, le=100)
    resamples: int = Field(2000, ge=100, le=100_000)
    checkpoint: str | None = None
    previous: str | None = None
    show_text: bool | None = None
    examples: int = Field(3, ge=0, le=50)


class SaleConfig(Section):
    """Strategy auctions."""

    plan_tokens: int = Field(150, ge=4)
    jurors: list[str] | None = Field(None, min_length=1)
    self_score: bool = True
    entropy: bool = True
    memory: bool = True
    neighbours: PositiveInt = 4
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    wave: PositiveInt = 1
    fit: Literal["min_max", "regret"] = "min_max"
    fit_tasks: int = Field(120, ge=2, le=1000)
    bounds: list[PositiveFloat] = Field([0.1, 0.5, 2, 10, 50], min_length=1)
    hold_out_every: int = Field(3, ge=2)
    search_nodes: PositiveInt = 100


class EomConfig(Section):
    """Economy of Minds."""

    episodes: PositiveInt = 200
    attempts: PositiveInt = 1
    wealth: PositiveFloat = 0.5
    base_bid: NonNegativeFloat = 0.1
    epsilon: NonNegativeFloat = 0.05
    rent: NonNegativeFloat = 0.02
    rent_every: PositiveInt = 1
    signed_outcome: bool = False
    min_agents: PositiveInt = 6
    max_agents: int = Field(18, ge=2, le=1000)
    exploit_chance: Chance = 1 / 3
    explore_chance: Chance = 1 / 3
    birth_every: PositiveInt = 2
    periodic_exploit_chance: Chance = 0.5
    prompt_tokens: PositiveInt = 60
    guide: bool = False
    auction: bool = True
    exploit: bool = True
    explore: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_agents > self.max_agents:
            raise ValueError("min_agents is above max_agents")
        if self.exploit_chance + self.explore_chance > 1:
            raise ValueError("exploit_chance and explore_chance add up to more than 1")
        return self


class WriterConfig(Section):
    """The model that writes the baselines' text. With neither `server` nor `local`, the backbone does."""

    server: Assistant | None = None
    local: str | None = None
    price: Price | None = None
    temperature: PositiveFloat = 0.7
    calibrate: bool = True
    batch_tokens: int = Field(2048, ge=4)
    view_characters: int = Field(4000, ge=40)

    @model_validator(mode="after")
    def _one_writer(self) -> Self:
        if self.server and self.local:
            raise ValueError("set server or local, not both; writer.local=null clears a recipe's")
        return self
