"""What became of one request, for its reply's headers and its line of the log."""

import json
import time
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from effort_router.core.ledger import Counts

Arm = Literal["routed", "control", "shadow", "recorded", "unknown"]
Fallback = Literal["late", "failed", "no_history", "unreadable", "own_update", "tool_loop", "refused", "cut_off"]
Ending = Literal["answered", "upstream_error", "disconnected"]

IN_HEADERS = ("arm", "conversation", "level", "decided", "fallback", "router_ms", "try_first", "draft", "calls")
DOLLARS_IN_HEADERS = ("usd", "wasted_usd")


@dataclass
class Entry:
    """It holds no text of the conversation. Tokens and dollars are those of all the request's calls."""

    api: str
    time: float = field(default_factory=time.time)
    conversation: str | None = None
    step: int | None = None
    arm: Arm = "unknown"
    router: str | None = None  # a digest of the checkpoint and its operating point
    share: float | None = None
    level: str | None = None  # that the request was sent at
    decided: str | None = None
    scores: dict[str, float] | None = None
    fallback: Fallback | None = None
    try_first: str | None = None
    draft: Literal["kept", "rejected", "failed"] | None = None
    calls: int = 0
    updated: bool = False  # the level was set inside the conversation
    resent: bool = False
    cut_off: bool = False
    model: str | None = None
    status: int | None = None
    ending: Ending = "disconnected"
    response_id: str | None = None
    previous_response_id: str | None = None
    input_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    reasoning_tokens: float | None = None
    usd: float | None = None
    wasted_usd: float = 0  # of the calls whose replies the caller never saw
    unpriced_calls: int = 0  # that the upstream may have billed, and that `usd` lacks
    router_usd: float = 0
    router_ms: float | None = None
    seconds: float | None = None

    def add_call(self, counts: Counts, usd: float | None, wasted: bool = False) -> None:
        """Counts a call that the upstream did not refuse."""
        self.input_tokens = _plus(self.input_tokens, counts.input)
        self.cached_tokens = _plus(self.cached_tokens, counts.cached)
        self.output_tokens = _plus(self.output_tokens, counts.output)
        self.reasoning_tokens = _plus(self.reasoning_tokens, counts.reasoning)
        self.usd = _plus(self.usd, usd)
        self.unpriced_calls += usd is None
        if wasted:
            self.wasted_usd += usd or 0

    def add_router_work(self, usd: float, seconds: float) -> None:
        self.router_usd += usd
        self.router_ms = round((self.router_ms or 0) + 1000 * seconds, 3)

    def headers(self) -> dict[str, str]:
        values = {name: quote(str(value)) for name in IN_HEADERS if (value := getattr(self, name)) is not None}
        values |= {name: f"{usd:.10f}" for name in DOLLARS_IN_HEADERS if (usd := getattr(self, name))}
        if self.ending != "answered":  # a stream's cost is not yet known when its headers go
            values.pop("usd", None)
        if self.scores:
            values["scores"] = json.dumps({level: round(score, 4) for level, score in self.scores.items()})
        return {f"x-effort-{name.replace('_', '-')}": value for name, value in values.items()}


def _plus(so_far: float | None, more: float | None) -> float | None:
    return so_far if more is None else (so_far or 0) + more
