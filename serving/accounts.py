"""The totals of all requests, for /health and /metrics, and their way into the log."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache
from prometheus_client import Histogram

from effort_router.core.messages import Body
from effort_router.core.progress import note
from effort_router.serving.entry import Arm, Entry
from effort_router.serving.log import Log

OTHER_MODELS = 20  # that are counted by name
RECENT_CONVERSATIONS = 20_000
ROUTER_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 30)
REQUEST_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
# Those of the router and of a request that is sent again are told where they happen, with their details.
FALLBACKS = {
    "no_history": "A request continues a conversation that the proxy has not seen, and went on without the router.",
    "unreadable": "A request's messages could not be read, and it went on without the router.",
    "own_update": "A request sets its own effort inside the conversation, and went on as it came.",
    "tool_loop": "An update cannot change the effort inside a tool loop, so a request kept its conversation's level.",
}


@dataclass
class ArmTotals:
    conversations: int = 0
    requests: int = 0
    usd: float = 0
    wasted_usd: float = 0
    unpriced: int = 0  # requests whose cost `usd` lacks, or a part of it
    router_usd: float = 0
    levels: Counter[str] = field(default_factory=Counter)
    decided: Counter[str] = field(default_factory=Counter)
    drafts: Counter[str] = field(default_factory=Counter)


class Accounts:
    def __init__(self, log: Log | None, log_text: bool) -> None:
        names = "in_flight answered upstream_error disconnected resent cut_off passed_through refused unlogged"
        self.requests = dict.fromkeys(names.split(), 0)
        self.fallbacks = Counter(late=0, failed=0, no_history=0, unreadable=0)
        self.outcomes = Counter(success=0, failure=0)
        self.reloads = Counter(loaded=0, failed=0)
        self.arms: defaultdict[Arm, ArmTotals] = defaultdict(ArmTotals)
        self.router_seconds = Histogram(
            "effort_router_decision_seconds", "The router's time for a request.", buckets=ROUTER_SECONDS, registry=None
        )
        self.request_seconds = Histogram(
            "effort_router_request_seconds", "A request's whole time.", ["arm"], buckets=REQUEST_SECONDS, registry=None
        )
        self.recent: LRUCache[str, None] = LRUCache(RECENT_CONVERSATIONS)  # their names
        self.log, self.log_text = log, log_text
        self._other_models: Counter[str] = Counter()
        self._said: set[str] = set()

    def counters(self) -> dict[str, Any]:
        return {
            "requests": self.requests,
            "fallbacks": self.fallbacks,
            "other_models": self._other_models,
            "outcomes": self.outcomes,
            "reloads": self.reloads,
            "arms": {arm: vars(totals) for arm, totals in self.arms.items()},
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
        self.requests[entry.ending] += 1
        self.requests["resent"] += entry.resent
        self.requests["cut_off"] += entry.cut_off
        if entry.cut_off:
            self.say_once("A reply reached the caller cut off at its token limit.")
        if entry.fallback:
            self.fallbacks[entry.fallback] += 1
            if entry.fallback in FALLBACKS and entry.router:
                self.say_once(FALLBACKS[entry.fallback])
        if entry.conversation:
            self.recent[entry.conversation] = None
        if entry.router_ms is not None:
            self.router_seconds.observe(entry.router_ms / 1000)
        self.request_seconds.labels(entry.arm).observe(entry.seconds or 0)
        self._add_to_arm(entry)
        self.write(vars(entry) | ({"request": request, "response": response} if self.log_text else {}))

    def _add_to_arm(self, entry: Entry) -> None:
        arm = self.arms[entry.arm]
        arm.requests += 1
        arm.conversations += entry.step == 0 and entry.ending == "answered"
        arm.usd += entry.usd or 0
        arm.wasted_usd += entry.wasted_usd
        arm.unpriced += entry.unpriced_calls > 0
        arm.router_usd += entry.router_usd
        arm.levels.update(filter(None, [entry.level]))
        arm.decided.update(filter(None, [entry.decided]))
        arm.drafts.update(filter(None, [entry.draft]))

    def write(self, line: dict[str, Any]) -> bool:
        """Whether the line is in the log."""
        if not self.log:
            return False
        try:
            self.log.write(line)
        except OSError as error:
            self.requests["unlogged"] += 1
            self.say_once(f"The log cannot be written ({error.strerror}), and requests go on without it.")
            return False
        return True
