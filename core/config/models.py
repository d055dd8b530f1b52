"""Settings of the models that a run calls."""

import ipaddress
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from effort_router.core.config.base import Section, one_of
from effort_router.core.ledger import Price
from effort_router.core.llm.prices import SIMULATOR_PRICE, listed_price
from effort_router.core.wire import APIS
from effort_router.core.wire.api import Api

SIMULATED = "simulated"
OPENAI = "https://api.openai.com/v1"


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _sendable(params: dict[str, Any]) -> dict[str, Any]:
    for name, value in params.items():
        if re.search(r"api[_-]?key|authorization|headers", name, re.IGNORECASE):
            raise ValueError(f"{name} would be saved with the run, so keep keys out of params and set api_key_env")
        if (name in ("n", "best_of") and value not in (None, 1)) or (name == "stream" and value):
            raise ValueError(f"{name} cannot be set: each call is one whole reply")
        if name.startswith("max_") and name.endswith("_tokens") and not isinstance(value, int | None):
            raise ValueError(f"{name} must be a whole number")
    if params.get("max_completion_tokens", 1) is None and not params.get("max_tokens"):
        raise ValueError("the budget needs a limit on each reply: set max_tokens in place of max_completion_tokens")
    return params


Params = Annotated[dict[str, Any], AfterValidator(_sendable)]


class Level(Section):
    """A name for a model plus request parameters. Model and price default to the endpoint's."""

    name: str = Field(min_length=1)
    model: str | None = None
    params: Params = {}
    price: Price | None = None


class Endpoint(Section):
    """An OpenAI-compatible server. With no `base_url` it is OpenAI's."""

    model: str
    base_url: str | None = None
    api: Annotated[str, one_of(APIS)] | None = None
    api_key_env: str | None = None
    price: Price | None = None
    params: Params = {}
    max_output_tokens: PositiveInt = 16384
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 10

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
    def url(self) -> str:
        return self.base_url or OPENAI

    @property
    def is_openai(self) -> bool:
        return not self.in_process and urlsplit(self.url).hostname == urlsplit(OPENAI).hostname

    @property
    def speaks(self) -> Api:
        """OpenAI's newer models take tools together with an effort only through Responses."""
        return APIS[self.api or ("responses" if self.is_openai else "chat")]

    @property
    def in_process(self) -> bool:
        return self.model == SIMULATED and self.base_url is None

    @property
    def local(self) -> bool:
        return self.in_process or is_loopback(urlsplit(self.base_url or "").hostname)

    def price_of(self, level: Level | None = None) -> Price:
        model = (level and level.model) or self.model
        price = (
            (level and level.price) or self.price or (SIMULATOR_PRICE if model == SIMULATED else listed_price(model))
        )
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
        if self.in_process and self.speaks.name != "chat":
            raise ValueError("the simulator speaks Chat Completions only")
        if len({level.name for level in self.levels}) < len(self.levels):
            raise ValueError("two levels have the same name")
        for level in self.levels:
            self.price_of(level)
        return self
