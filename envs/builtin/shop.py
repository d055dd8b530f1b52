"""The shop: its state, its tools and the policy that an agent is given."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from effort_router.core.messages import Tool

POLICY = """You work at a shop's help desk. The customer makes one request at a time.
Use the tools to carry it out, then reply with one line. Never ask a question: each request has all that you need.
Read an order before you change it.
Only a pending order can be cancelled or redirected. Only a delivered one can be exchanged or refunded, and only once.
A refund is the sum of the returned items' prices, less the order's discount, rounded down to a whole number."""


class ToolError(Exception):
    """The shop refused a call and nothing changed."""


@dataclass
class Order:
    status: str
    items: dict[str, int]  # product: price
    discount_percent: int
    pickup_point: str
    exchanged_for: str | None = None
    refunded: int | None = None


@dataclass
class Shop:
    """One customer's part of the shop. Public methods are the tools, and their docstrings the descriptions."""

    customer: str
    orders: dict[str, Order]
    variants: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def list_orders(self, customer: str) -> dict[str, Any]:
        """List a customer's orders and the products in each."""
        if customer != self.customer:
            raise ToolError(f"no customer {customer}")
        return {"orders": {key: list(order.items) for key, order in self.orders.items()}}

    def get_order(self, order: str) -> dict[str, Any]:
        """Read an order."""
        found = self._order(order)
        return {
            "order": order,
            "discount_percent": found.discount_percent,
            "items": found.items,
            "status": found.status,
        }

    def list_variants(self, product: str) -> dict[str, Any]:
        """List a product's variants with their price and stock."""
        if product not in self.variants:
            raise ToolError(f"no variants of {product}")
        return {"variants": self.variants[product]}

    def cancel_order(self, order: str) -> dict[str, Any]:
        """Cancel a pending order. This cannot be undone."""
        self._order(order, "pending").status = "cancelled"
        return {"cancelled": order}

    def redirect_order(self, order: str, pickup_point: str) -> dict[str, Any]:
        """Send a pending order to another pickup point."""
        self._order(order, "pending").pickup_point = pickup_point
        return {"redirected": order, "pickup_point": pickup_point}

    def exchange_item(self, order: str, variant: str) -> dict[str, Any]:
        """Exchange an item of a delivered order for a variant of the same product. This cannot be undone."""
        found = self._order(order, "delivered")
        offered = [each for product in found.items for each in self.variants.get(product, [])]
        if not any(each["variant"] == variant and each["stock"] for each in offered):
            raise ToolError(f"{variant} is not in stock for this order")
        found.status, found.exchanged_for = "exchanged", variant
        return {"exchanged": order, "variant": variant}

    def refund_order(self, order: str, amount: int) -> dict[str, Any]:
        """Refund part of a delivered order. This cannot be undone."""
        found = self._order(order, "delivered")
        if not 0 < amount <= discounted(sum(found.items.values()), found.discount_percent):
            raise ToolError("the amount must be positive and no more than was paid")
        found.status, found.refunded = "refunded", amount
        return {"refunded": order, "amount": amount}

    def _order(self, key: str, status: str | None = None) -> Order:
        if key not in self.orders:
            raise ToolError(f"no order {key}")
        if status and self.orders[key].status != status:
            raise ToolError(f"order {key} is {self.orders[key].status}, not {status}")
        return self.orders[key]


def discounted(amount: int, percent: int) -> int:
    return amount * (100 - percent) // 100


_METHODS = {name: value for name, value in vars(Shop).items() if inspect.isfunction(value) and name[0] != "_"}
_PARAMETERS = {
    name: {key: kind for key, kind in method.__annotations__.items() if key != "return"}
    for name, method in _METHODS.items()
}
TOOLS: list[Tool] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": _METHODS[name].__doc__,
            "parameters": {
                "type": "object",
                "properties": {key: {"type": "integer" if kind is int else "string"} for key, kind in kinds.items()},
                "required": list(kinds),
            },
        },
    }
    for name, kinds in _PARAMETERS.items()
]


def call_tool(shop: Shop, name: str, arguments: Any) -> dict[str, Any]:
    """Runs whatever an agent asked for. A refusal comes back as `{"error": ...}`."""
    if name not in _METHODS:
        return {"error": f"no tool {name}"}
    kinds = _PARAMETERS[name]
    if not isinstance(arguments, dict) or {key: type(value) for key, value in arguments.items()} != kinds:
        return {"error": f"{name} takes " + ", ".join(f"{key} ({kind.__name__})" for key, kind in kinds.items())}
    try:
        return _METHODS[name](shop, **arguments)
    except ToolError as error:
        return {"error": str(error)}
