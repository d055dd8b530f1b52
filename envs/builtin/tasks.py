"""Generated tasks: a shop, what its customer will ask for, and the state that should result."""

import copy
import random
from dataclasses import dataclass
from typing import Any

from effort_router.envs.builtin.shop import Order, Shop, discounted

PRODUCTS = [
    "lamp", "kettle", "chair", "rug", "clock", "mirror", "pillow", "blanket", "vase", "basket",
    "shelf", "stool", "toaster", "towel", "bowl", "candle", "curtain", "desk", "fan", "heater",
    "jug", "ladder", "mat", "mug", "pan", "plate", "radio", "scale", "tray", "umbrella",
]  # fmt: skip
COLOURS = ["red", "blue", "green"]

GREETING = "This is customer {customer}. "
REQUESTS = {
    "cancel": "Please cancel my order with the {product}.",
    "redirect": "Please send my order with the {product} to pickup point {point}.",
    "exchange": "Please exchange my {product} for the cheapest {colour} one in stock.",
    "refund_one": "I am returning only the {product}. Please refund it.",
    "refund_rest": "I am keeping the {product} and returning the rest of that order. Please refund me.",
}


@dataclass(frozen=True)
class Scenario:
    shop: Shop
    requests: list[str]
    goal: dict[str, Order]


def generate(seed: int) -> Scenario:
    """One to four requests, each about an order of its own, beside one order that must stay as it is."""
    rng = random.Random(seed)
    kinds = rng.choices(list(REQUESTS), weights=[2, 2, 3, 1, 2], k=rng.randint(1, 4))
    keys = [f"R{number}" for number in rng.sample(range(10, 100), len(kinds) + 1)]
    unused = rng.sample(PRODUCTS, len(PRODUCTS))
    orders = {}
    for key, kind in zip(keys, [*kinds, "cancel"], strict=True):
        size = rng.randint(2, 5) if kind.startswith("refund") else rng.randint(1, 2)
        orders[key] = Order(
            status="pending" if kind in ("cancel", "redirect") else "delivered",
            items={unused.pop(): rng.randint(12, 99) for _ in range(size)},
            discount_percent=rng.choice([0, 0, 15, 35]),
            pickup_point=f"P{rng.randint(10, 49)}",
        )

    shop = Shop(f"C{rng.randint(1000, 9999)}", dict(sorted(orders.items())))
    solved = copy.deepcopy(shop)
    requests = []
    for key, kind in zip(keys, kinds, strict=False):
        product, colour, point = rng.choice(list(orders[key].items)), rng.choice(COLOURS), f"P{rng.randint(50, 99)}"
        if kind == "cancel":
            solved.cancel_order(key)
        elif kind == "redirect":
            solved.redirect_order(key, point)
        elif kind == "exchange":
            shop.variants[product] = solved.variants[product] = _variants(rng, colour)
            solved.exchange_item(key, cheapest(shop.variants[product], colour))
        else:
            solved.refund_order(key, refund_due(orders[key].items, orders[key].discount_percent, kind, product))
        requests.append(REQUESTS[kind].format(product=product, colour=colour, point=point))
    requests[0] = GREETING.format(customer=shop.customer) + requests[0]
    return Scenario(shop, requests, solved.orders)


def cheapest(variants: list[dict[str, Any]], colour: str) -> str:
    fitting = [each for each in variants if each["colour"] == colour and each["stock"]]
    return str(min(fitting, key=lambda each: each["price"])["variant"])


def refund_due(items: dict[str, int], discount_percent: int, kind: str, product: str) -> int:
    returned = items[product] if kind == "refund_one" else sum(items.values()) - items[product]
    return discounted(returned, discount_percent)


def _variants(rng: random.Random, wanted: str) -> list[dict[str, Any]]:
    count = rng.choice([2, 3, 6, 9])
    variants = [
        {"variant": f"V{number}", "colour": rng.choice(COLOURS), "price": price, "stock": rng.randint(0, 3)}
        for number, price in zip(rng.sample(range(10, 100), count), rng.sample(range(12, 100), count), strict=True)
    ]
    rng.choice(variants).update(colour=wanted, stock=rng.randint(1, 3))
    return variants
