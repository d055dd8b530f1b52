"""What each of a checkpoint's levels is, for the model that is served."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import yaml

from effort_router.core.config.models import Level
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.ledger import Price
from effort_router.core.llm.prices import listed_price
from effort_router.core.messages import Body
from effort_router.core.wire.api import Api
from effort_router.core.wire.levels import EFFORTS, effort_of, find_level, same_model
from effort_router.core.wire.params import EFFORT_PLACES, leaves, value_at, with_value
from effort_router.routers.learned.routing import Routing


def resolve_levels(routing: Routing, model: str, options: Sequence[str], price: str | None) -> list[Level]:
    """Each level's model, parameters and price, from the checkpoint and the --level and --price options."""
    changes = dict(_level_option(option, routing.levels) for option in options)
    common_price = price_option(price)
    # Levels of one model apply to whichever model is served.
    one_model = len({spec.model for spec in routing.level_specs}) == 1
    levels = []
    for trained, trained_price in zip(routing.level_specs, routing.level_prices, strict=True):
        fields: dict[str, Any] = {"model": None if one_model else trained.model, "params": trained.params}
        if not (trained.model or trained.params) and set(routing.levels) <= set(EFFORTS):
            fields["params"] = {"reasoning_effort": trained.name}
        level = parse(Level, fields | changes.get(trained.name, {}) | {"name": trained.name}, "--level")
        if not (level.model or level.params or trained.model or trained.name in changes):
            raise UserError(
                f"this router was trained on recorded runs, which do not say what level {trained.name!r} is. "
                f"Add --level '{trained.name}=EFFORT' or --level '{trained.name}=MODEL' for each of its levels: "
                + ", ".join(routing.levels)
            )
        served = level.model or model
        known = trained_price if trained.model and same_model(served, trained.model) else listed_price(served)
        levels.append(level.model_copy(update={"price": level.price or common_price or known}))
    for first, second in combinations(levels, 2):
        if (first.model or model, first.params) == (second.model or model, second.params):
            raise UserError(f"levels {first.name} and {second.name} would send the same request; see --level")
    return levels


def price_option(price: str | None) -> Price | None:
    return None if price is None else parse(Price, _yaml(price), "--price")


def _level_option(option: str, names: list[str]) -> tuple[str, dict[str, Any]]:
    name = max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)
    if name is None or not (value := option[len(name) + 1 :].strip()):
        raise UserError(f"--level {option}: expected NAME=VALUE, where NAME is one of {', '.join(names)}")
    if value.startswith("{"):
        return name, parse(dict[str, Any], _yaml(value), "--level")
    return name, {"params": {"reasoning_effort": value}} if value in EFFORTS else {"model": value}


def _yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise UserError(f"{text} is not a YAML mapping, such as {{key: value}}") from None


class Levels:
    """The levels of one served model, in one API. No method changes the request that it is given."""

    def __init__(self, levels: list[Level], model: str, baseline: int, api: Api) -> None:
        self._api, self._model, self._baseline = api, model, baseline
        self._levels = levels
        self._named = [level.model_copy(update={"params": api.named(level.params)}) for level in levels]
        self._switch_thinking = any("thinking" in x.params or effort_of(x.params) == "none" for x in levels)
        self._models = [level.model or model for level in levels]
        self._values = [dict(leaves(level.params)) for level in self._named]
        self._places = list(dict.fromkeys(place for values in self._values for place in values))
        self._effort = next((place for place in EFFORT_PLACES if place in self._places), None)

    def at(self, index: int, body: Body) -> Body:
        """`body` at a level. What only other levels set is taken out."""
        wanted = {place: self._values[index].get(place) for place in self._places}
        if self._effort:  # a caller's effort in another spelling could win over ours
            spelt = [place for place in EFFORT_PLACES if value_at(body, place) is not None]
            wanted = dict.fromkeys(spelt, wanted[self._effort]) | wanted
        asked = body
        for place, value in wanted.items():
            body = with_value(body, place, value)
        if not self._switch_thinking:
            body = self._api.thinking_as_in(asked, body)
        return body if index in self._named_by(body) else {**body, "model": self._models[index]}

    def as_asked(self, body: Body) -> Body:
        """`body` itself, unless its model is only a name for the router: the baseline's model then stands in."""
        return body if self._named_by(body) else {**body, "model": self._models[self._baseline]}

    def fallback(self, body: Body) -> Body:
        """`body` with the caller's own effort, or else at the baseline level."""
        has_effort = any(value_at(body, at) is not None for at in (*EFFORT_PLACES, *self._places))
        names_a_level = len(self._named_by(body)) == 1
        return self.as_asked(body) if has_effort or names_a_level else self.at(self._baseline, body)

    def find(self, body: Body) -> int | None:
        """The level that `body` is at, if any."""
        found = find_level(body, self._levels, self._model)
        return find_level(body, self._named, self._model) if found is None else found

    def thinks_less(self, body: Body, than: Body) -> bool:
        """False where that is not known, as when the caller leaves the effort to the model."""
        efforts = effort_of(body), effort_of(than)
        if body["model"] == than["model"] and efforts[0] in EFFORTS and efforts[1] in EFFORTS:
            return EFFORTS.index(efforts[0]) < EFFORTS.index(efforts[1])
        level, other = self.find(body), self.find(than)
        return level is not None and other is not None and level < other

    def first_with_model_of(self, body: Body) -> int:
        return self._named_by(body)[0]

    def _named_by(self, body: Body) -> list[int]:
        """The levels of the request's model. Its name for it, which may have a date, is kept."""
        return [index for index, model in enumerate(self._models) if same_model(model, body["model"])]
