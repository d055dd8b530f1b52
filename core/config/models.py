"""Settings of the models that a run calls."""

import ipaddress
import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from effort_router.core.config.base import Section
from effort_router.core.ledger import PRICES, Price

SIMULATED = "simulated"


class Level(Section):
    """A name for a model plus request parameters. Model and price default to the endpoint's."""

    name: str = Field(min_length=1)
    model: str | None = None
    params: dict[str, Any] = {}
    price: Price | None = None


class Endpoint(Section):
    """An OpenAI-compatible Chat Completions server. With no `base_url` it is OpenAI's."""

    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    params: dict[str, Any] = {}
    max_output_tokens: PositiveInt = 16384
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 5

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
            if parts.username or parts.password or parts.query:
                raise ValueError("the address is saved with the run, so keep keys out of it and set api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _a_name_not_a_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("expected the name of an environment variable, such as MY_API_KEY, not the key itself")
        return name

    @property
    def in_process(self) -> bool:
        return self.model == SIMULATED and self.base_url is None

    @property
    def local(self) -> bool:
        host = urlsplit(self.base_url or "").hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return self.in_process or host == "localhost"

    def price_of(self, level: Level | None = None) -> Price:
        model = (level and level.model) or self.model
        listed = PRICES.get("gpt-oss-20b" if model == SIMULATED else model.rpartition("/")[2])
        price = (level and level.price) or self.price or listed
        if price is None:
            raise ValueError(f"no price is known for {model}: set price.input and price.output, in USD per million")
        return price


class Assistant(Endpoint):
    """A judge, a teacher or a simulated user."""

    @model_validator(mode="after")
    def _real_and_priced(self) -> Self:
        if self.model == SIMULATED:
            raise ValueError("the simulator can only be the backbone")
        self.price_of()
        return self


class BackboneConfig(Endpoint):
    model: str = SIMULATED
    levels: list[Level] = Field(["low", "medium", "high"], min_length=2, validate_default=True)
    shared_cache: bool = False

    @field_validator("levels", mode="before")
    @classmethod
    def _names_are_efforts(cls, levels: Any) -> Any:
        if not isinstance(levels, list):
            return levels
        return [{"name": x, "params": {"reasoning_effort": x}} if isinstance(x, str) else x for x in levels]

    @model_validator(mode="after")
    def _distinct_and_priced(self) -> Self:
        if len({level.name for level in self.levels}) < len(self.levels):
            raise ValueError("two levels have the same name")
        for level in self.levels:
            self.price_of(level)
        return self
