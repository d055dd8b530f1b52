"""What a help-desk agent should do next, how hard that is, and how it could go wrong.

Only the conversation is read, never the shop, so the simulator also works behind an HTTP server.
"""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from effort_router.core.messages import Message, text_of
from effort_router.envs.builtin.tasks import GREETING, REQUESTS, cheapest, refund_due

Action = str | tuple[str, dict[str, Any]]  # a reply in words, or a tool and its arguments

DONE = "That is done."
ELSEWHERE = "I am a simulator, and only play the built-in help desk."
_WRITES = ("cancelled", "redirected", "exchanged", "refunded")


@dataclass(frozen=True)
class Move:
    right: Action
    mistakes: list[Action]
    difficulty: float


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>\\w+)", re.escape(template)))


_GREETING = _pattern(GREETING)
_REQUESTS = {kind: _pattern(template) for kind, template in REQUESTS.items()}
_result = lru_cache(maxsize=4096)(json.loads)


def next_move(messages: list[Message]) -> Move:
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    first, last = (text_of(messages[asked[at]]) if asked else "" for at in (0, -1))
    greeting = _GREETING.match(first)
    request = next(((kind, match.groupdict()) for kind, x in _REQUESTS.items() if (match := x.search(last))), None)
    if not greeting or not request:
        return Move(ELSEWHERE, [ELSEWHERE], 0.0)
    kind, wanted = request
    customer, product = greeting["customer"], wanted["product"]

    results = [(index, _result(x["content"])) for index, x in enumerate(messages) if x["role"] == "tool"]
    recent = [result for index, result in results if index > asked[-1]]

    def latest(key: str, among: list[dict[str, Any]]) -> dict[str, Any] | None:
        return next((result for result in reversed(among) if key in result), None)

    listing = latest("orders", [result for _, result in results])
    if listing is None:
        return Move(("list_orders", {"customer": customer}), [("list_orders", {"customer": customer[:-1]})], 2.8)
    key = next(key for key, products in listing["orders"].items() if product in products)
    others = [other for other in listing["orders"] if other != key]

    # A wrong pickup point shows in the tool's reply and can be set again. Other writes are final.
    written = [result for result in recent if any(write in result for write in _WRITES)]
    if written and written[-1].get("pickup_point") == wanted.get("point"):
        return Move(DONE, [("get_order", {"order": key})], 2.15)

    order = latest("items", [result for result in recent if result.get("order") == key])
    if order is None:
        mistakes: list[Action] = [("get_order", {"order": other}) for other in others]
        return Move(("get_order", {"order": key}), mistakes, 2.4 + 0.2 * len(others))

    if kind == "cancel":
        return Move(("cancel_order", {"order": key}), [("cancel_order", {"order": other}) for other in others], 0.5)
    if kind == "redirect":
        point = wanted["point"]
        slip = ("redirect_order", {"order": key, "pickup_point": point[:-1]})
        return Move(("redirect_order", {"order": key, "pickup_point": point}), [slip], 2.7)
    if kind == "exchange":
        return _exchange(key, product, wanted["colour"], latest("variants", recent))
    return _refund(key, kind, product, order)


def _exchange(key: str, product: str, colour: str, listing: dict[str, Any] | None) -> Move:
    if listing is None:
        return Move(("list_variants", {"product": product}), [("list_variants", {"product": f"{product}s"})], 2.9)
    variants = listing["variants"]
    best = cheapest(variants, colour)
    calls: dict[str, Action] = {
        each["variant"]: ("exchange_item", {"order": key, "variant": each["variant"]}) for each in variants
    }
    return Move(calls.pop(best), list(calls.values()), 1.5 + 0.3 * len(variants))


def _refund(key: str, kind: str, product: str, order: dict[str, Any]) -> Move:
    items, percent = order["items"], order["discount_percent"]
    due = refund_due(items, percent, kind, product)
    terms = 1 if kind == "refund_one" else len(items) - 1
    right, *mistakes = [
        ("refund_order", {"order": key, "amount": amount}) for amount in (due, due - 1, due + 1, due + 10, 10 * due)
    ]
    return Move(right, list(mistakes), 1.6 + 0.35 * terms + (1.4 if percent else 0))
