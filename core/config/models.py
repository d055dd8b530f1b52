"""Settings of the models that a run calls."""

import ipaddress
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from effort_router.core.config.base import Section, one_of
from effort_router.core.ledger import Price
from effort_router.core.llm.prices import SIMULATOR_PRICE, is_sold, listed_price
from effort_router.core.wire import APIS
from effort_router.core.wire.api import Api
from effort_router.core.wire.updates import why_no_updates

SIMULATED = "simulated"
OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com/v1"
AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
NEEDS_BUDGET = "is paid for, even if through a gateway on this machine, so say what may be spent: add budget_usd=N"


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
    """A model at a server. With no `base_url` that is OpenAI's, or for Claude Anthropic's."""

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
            if parts.username or parts.password or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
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
        return self.base_url or self._default_url

    @property
    def _default_url(self) -> str:
        return ANTHROPIC if self.api == "messages" or self.model.startswith("claude") else OPENAI

    @property
    def spellings(self) -> list[str | None]:
        """The values of `base_url` that mean this address, its own first."""
        address, mark, query = self.url.partition("?")
        bare, slashed = (address.rstrip("/") + end + mark + query for end in ("", "/"))
        return list(dict.fromkeys([self.base_url, bare, slashed, *([None] if bare == self._default_url else [])]))

    @property
    def _host(self) -> str:
        return "" if self.in_process else urlsplit(self.url).hostname or ""

    @property
    def is_openai(self) -> bool:
        return self._host == urlsplit(OPENAI).hostname

    @property
    def is_anthropic(self) -> bool:
        return self._host == urlsplit(ANTHROPIC).hostname

    @property
    def key_variable(self) -> str | None:
        """Unless the config names it, a provider's key goes to that provider alone, and never in the clear."""
        if self.api_key_env or not self.url.startswith("https:"):
            return self.api_key_env
        if self._host.endswith(AZURE_HOSTS):
            return "AZURE_OPENAI_API_KEY"
        return "OPENAI_API_KEY" if self.is_openai else "ANTHROPIC_API_KEY" if self.is_anthropic else None

    @property
    def speaks(self) -> Api:
        """OpenAI's newer models take tools together with an effort only through Responses."""
        if self.api:
            return APIS[self.api]
        if self.is_anthropic and self.base_url is None:
            return APIS["messages"]
        return APIS["responses" if self.is_openai else "chat"]

    @property
    def in_process(self) -> bool:
        return self.model == SIMULATED and self.base_url is None

    @property
    def local(self) -> bool:
        return self.in_process or is_loopback(urlsplit(self.base_url or "").hostname)

    def model_at(self, level: Level | None) -> str:
        return (level and level.model) or self.model

    def is_paid(self, level: Level | None = None) -> bool:
        """A server on this machine may be a gateway. The signs are a key, and a model that can only be bought."""
        model = self.model_at(level)
        return not self.local or (model != SIMULATED and bool(self.api_key_env or is_sold(model)))

    @property
    def levels_called(self) -> Sequence[Level | None]:
        return [None]

    def price_of(self, level: Level | None = None) -> Price:
        model = self.model_at(level)
        price = (
            (level and level.price) or self.price or (SIMULATOR_PRICE if model == SIMULATED else listed_price(model))
        )
        if price is None:
            raise ValueError(
                f"no price is known for {model}, so it is mistyped, very new or your own: "
                "correct its name, or set price.input and price.output, in USD per million tokens"
            )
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
    effort_updates: bool = False

    @property
    def levels_called(self) -> Sequence[Level | None]:
        return self.levels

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
        if self.effort_updates and (reason := why_no_updates(self.speaks, self.levels)):
            raise ValueError(f"effort_updates cannot be used: {reason}")
        for level in self.levels:
            self.price_of(level)
        return self
