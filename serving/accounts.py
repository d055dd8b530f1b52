"""What became of each request: its headers, the counters of /health, and the log."""

import errno
import json
import os
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, BinaryIO, Literal
from urllib.parse import quote

from effort_router.core.messages import Body
from effort_router.core.progress import note
from effort_router.core.wire.bodies import encode

Arm = Literal["routed", "control", "shadow", "unknown"]
Fallback = Literal["late", "failed", "no_history", "unreadable", "own_update", "tool_loop", "refused", "cut_off"]
Ending = Literal["answered", "upstream_error", "disconnected"]

OTHER_MODELS = 20  # that are counted by name
# Those of the router and of a request that is sent again are told where they happen, with their details.
FALLBACKS = {
    "no_history": "A request continues a conversation that the proxy has not seen, and went on without the router.",
    "unreadable": "A request's messages could not be read, and it went on without the router.",
    "own_update": "A request sets its own effort inside the conversation, and went on as it came.",
    "tool_loop": "An update cannot change the effort inside a tool loop, so a request kept its conversation's level.",
}


@dataclass
class Entry:
    """One request for the served model, and one line of the log. It holds no text of the conversation."""

    api: str
    time: float = field(default_factory=time.time)
    conversation: str | None = None
    step: int | None = None
    arm: Arm = "unknown"
    level: str | None = None  # that the request was sent at
    decided: str | None = None
    scores: dict[str, float] | None = None
    fallback: Fallback | None = None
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
    usd: float | None = None  # of all its calls
    wasted_usd: float = 0  # of a call whose reply the caller never saw
    router_usd: float = 0
    router_ms: float | None = None
    seconds: float | None = None

    def headers(self) -> dict[str, str]:
        names = ("arm", "conversation", "level", "decided", "fallback", "router_ms")
        values = {name: quote(str(value)) for name in names if (value := getattr(self, name)) is not None}
        if self.scores:
            values["scores"] = json.dumps({level: round(score, 4) for level, score in self.scores.items()})
        return {f"x-effort-{name.replace('_', '-')}": value for name, value in values.items()}


@dataclass
class _ArmTotals:
    conversations: int = 0
    requests: int = 0
    usd: float = 0
    unpriced: int = 0  # requests that `usd` lacks
    router_usd: float = 0
    levels: Counter[str] = field(default_factory=Counter)
    decided: Counter[str] = field(default_factory=Counter)


class Accounts:
    def __init__(self, log: BinaryIO | None, log_text: bool) -> None:
        names = "in_flight answered upstream_error disconnected resent cut_off passed_through refused unlogged"
        self.requests = dict.fromkeys(names.split(), 0)
        self.fallbacks = Counter(late=0, failed=0, no_history=0, unreadable=0)
        self._other_models: Counter[str] = Counter()
        self.log_text = log_text
        self._arms: defaultdict[Arm, _ArmTotals] = defaultdict(_ArmTotals)
        self._log = log
        self._said: set[str] = set()

    def counters(self) -> dict[str, Any]:
        arms = {arm: vars(totals) for arm, totals in self._arms.items()}
        return {
            "requests": self.requests,
            "fallbacks": self.fallbacks,
            "other_models": self._other_models,
            "arms": arms,
        }

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            note(f"{text} /health counts how often.")

    def pass_over(self, model: object, served: str) -> None:
        """Counts a request in a routed API that is for another model."""
        name = json.dumps(model[:100])[1:-1] if isinstance(model, str) else "no model"
        if name not in self._other_models and len(self._other_models) >= OTHER_MODELS:
            name = "other models"
        self._other_models[name] += 1
        self.say_once(f"Requests for {name} pass through unrouted, since --model is {served}.")

    def add(self, entry: Entry, request: Body, response: Body | None) -> None:
        entry.seconds = round(time.time() - entry.time, 4)
        self.requests[entry.ending] += 1
        self.requests["resent"] += entry.resent
        self.requests["cut_off"] += entry.cut_off
        if entry.cut_off:
            self.say_once("A reply reached the caller cut off at its token limit.")
        if entry.fallback:
            self.fallbacks[entry.fallback] += 1
            if entry.fallback in FALLBACKS:
                self.say_once(FALLBACKS[entry.fallback])
        arm = self._arms[entry.arm]
        arm.requests += 1
        arm.conversations += entry.step == 0 and entry.ending == "answered"
        arm.usd += entry.usd or 0
        arm.unpriced += entry.usd is None and (entry.status or 0) < 400
        arm.router_usd += entry.router_usd
        arm.levels.update(filter(None, [entry.level]))
        arm.decided.update(filter(None, [entry.decided]))
        if self._log:
            line = vars(entry) | {"time": datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds")}
            self._write(self._log, line | ({"request": request, "response": response} if self.log_text else {}))

    def _write(self, log: BinaryIO, line: dict[str, Any]) -> None:
        try:
            content = encode(line) + b"\n"
            if (written := log.write(content)) < len(content):
                log.truncate(log.tell() - written)  # half a line would spoil the next one too
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            self.requests["unlogged"] += 1
            self.say_once(f"The log cannot be written ({error.strerror}), and requests go on without it.")
