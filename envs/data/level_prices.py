"""The price of each level of a file of recorded runs. Levels may be one model's efforts, or different models."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from effort_router.core.config.models import SIMULATED, BackboneConfig
from effort_router.core.errors import UserError
from effort_router.core.ledger import Price
from effort_router.core.llm.prices import listed_price

ASSUMED_MODEL = "o3-mini"
EFFORT = re.compile(r"[\s_:@/(-]+(none|minimal|low|medium|x?high|max|(no[_-]?)?think(ing)?)\)?$", re.IGNORECASE)
MODEL_LIKE = re.compile(
    r"gpt|claude|sonnet|opus|haiku|gemini|gemma|llama|qwen|mi[sx]tral|deepseek|grok|kimi|glm|phi-?\d|model|\db\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Rate:
    price: Price
    source: str  # for a note
    own: bool = False  # to its level, and not one price for them all


def level_rates(
    backbone: BackboneConfig, models: Mapping[str, str | None], unpriced: Collection[str]
) -> dict[str, Rate]:
    """`models` has what the `model` column says of each level. The `unpriced` levels have runs with no cost."""
    settings = {level.name.casefold(): level for level in backbone.levels}
    given, named = {}, {}
    for name, model in models.items():
        level = settings.get(name.casefold())
        if level and level.price:
            given[name] = Rate(level.price, f"the price of {name} in backbone.levels", own=True)
        named[name] = (level and level.model) or model or _model_in(name)
    one_model = len(set(named.values())) == 1

    rates = {}
    for name, model in named.items():
        if name in given:
            rates[name] = given[name]
        elif name not in unpriced or (one_model and (not model or backbone.price or backbone.model != SIMULATED)):
            rates[name] = _shared_rate(backbone)
        elif model and (price := listed_price(model)):
            rates[name] = Rate(price, f"{model}'s rates", own=True)
        elif one_model:
            rates[name] = _shared_rate(backbone)
        else:
            example = ", ".join(f"{{name: {each}, price: {{input: X, output: Y}}}}" for each in named)
            raise UserError(
                f"the levels are different models, and no price is known for {model or name}. Add a cost column, "
                f"or give USD per million tokens: backbone.levels='[{example}]'"
            )
    return rates


def _model_in(level: str) -> str | None:
    """`gpt-6-luna` for `gpt-6-luna (high)`, and None for `high`."""
    model = EFFORT.sub("", level)
    return model if MODEL_LIKE.search(model) or listed_price(model) else None


def _shared_rate(backbone: BackboneConfig) -> Rate:
    if backbone.price:
        return Rate(backbone.price, "backbone.price")
    model = ASSUMED_MODEL if backbone.model == SIMULATED else backbone.model
    if price := listed_price(model):
        return Rate(price, f"{model}'s rates")
    raise UserError(f"no price is known for {model}: set backbone.price.input and .output, in USD per million")
