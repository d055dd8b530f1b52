"""What `serve` is told, checked before any model is loaded."""

import os
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, NonNegativeFloat, PositiveFloat, model_validator

from effort_router.core.config.base import UserPath
from effort_router.core.config.models import is_loopback
from effort_router.core.errors import UserError

PROXY_KEY = "EFFORT_ROUTER_API_KEY"
SERVER_KEY = "EFFORT_ROUTER_SERVER_KEY"
UPSTREAM_KEY = "EFFORT_ROUTER_UPSTREAM_KEY"
MEGABYTE = 2**20
RECORDED_LOG = "traffic.jsonl"
NEED_A_ROUTER = ("point", "cost_weight", "effort_updates", "level", "router_url", "deadline")


def key_in(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(f"{variable} holds a space or a character that no key has")
    return key or None


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("the address takes no key and no query; keys go in environment variables")
    return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class Settings(BaseModel, frozen=True, allow_inf_nan=False):
    """The options of `effort-router serve`, which holds their defaults and their help."""

    checkpoint: str | None
    upstream: BaseUrl
    model: str | None = Field(min_length=1)
    host: str
    port: int
    share: float = Field(ge=0, le=1)
    point: str | None
    cost_weight: NonNegativeFloat | None
    effort_updates: bool | None
    level: list[str] | None
    price: str | None
    router_url: BaseUrl | None
    deadline: PositiveFloat | None
    log: UserPath | None
    log_text: bool | None
    max_body_mb: PositiveFloat
    memory_mb: PositiveFloat

    @model_validator(mode="before")
    @classmethod
    def _recording(cls, options: dict[str, Any]) -> dict[str, Any]:
        """With no router, the point of the proxy is a log to train one on."""
        if options["checkpoint"] is not None:
            return options
        return options | {"log": options["log"] or RECORDED_LOG, "log_text": options["log_text"] is not False}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.checkpoint == "":
            raise ValueError("the checkpoint's name is empty")
        if self.checkpoint and not self.model:
            raise ValueError("say with --model NAME whose requests are to be routed")
        given = [name for name in NEED_A_ROUTER if getattr(self, name) not in (None, [])]
        given += ["share"] if self.share != 1 else []
        if given and not self.checkpoint:
            raise ValueError(f"--{given[0].replace('_', '-')} needs a checkpoint; without one the proxy only records")
        return self

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if not is_loopback(self.host) and not key_in(PROXY_KEY):
            raise ValueError(f"other machines could reach --host {self.host!r}; first set a key in {PROXY_KEY}")
        if self.log_text and not self.log:
            raise ValueError("--log-text needs --log FILE")
        upstream = urlsplit(self.upstream)
        if upstream.port == self.port and upstream.hostname in (self.host, "localhost"):
            raise ValueError("--upstream is the proxy's own address; choose another --port")
        return self
