"""Which model and effort a request asks for, in any API's spelling, and so which level it is at."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from effort_router.core.messages import Body
from effort_router.core.wire.params import EFFORT_PLACES, leaves, value_at, with_value

if TYPE_CHECKING:
    from effort_router.core.config.models import Level

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")
# What else levels are made of: Anthropic's, llama.cpp's, vLLM's and Qwen's switches and budgets.
THINKING_PARAMS = (
    *("thinking", "reasoning", "chat_template_kwargs"),
    *("reasoning_budget_tokens", "thinking_token_budget", "enable_thinking", "thinking_budget"),
)


def same_model(first: str, second: str) -> bool:
    """A name stands for its dated versions too, and two dates are two models."""
    return first in (second, DATE.sub("", second)) or DATE.sub("", first) == second


def effort_of(request: Body) -> str | None:
    """The effort in a request's parameters."""
    if effort := next(filter(None, (value_at(request, place) for place in EFFORT_PLACES)), None):
        return str(effort)
    return "none" if value_at(request, ("thinking", "type")) == "disabled" else None


def in_one_spelling(request: Body, update: str | None = None) -> Body:
    """`request` with its effort in `reasoning_effort` alone. An update inside the conversation wins."""
    effort = update or effort_of(request)
    for place in EFFORT_PLACES:
        request = with_value(request, place, None)
    return with_value(request, ("reasoning_effort",), effort)


def asked_in(request: Body, update: str | None = None) -> Body:
    """Only the parameters that say how hard which model thinks."""
    spelt = in_one_spelling(request, update)
    return {key: spelt[key] for key in ("model", "reasoning_effort", *THINKING_PARAMS) if spelt.get(key) is not None}


def find_level(request: Body, levels: Sequence["Level"], model: str) -> int | None:
    """The level that a request is at, if any. `model` is that of the levels that name none."""
    request = in_one_spelling(request)
    values = [dict(leaves(in_one_spelling(level.params))) for level in levels]
    places = set().union(*values)
    for index, (level, wanted) in enumerate(zip(levels, values, strict=True)):
        is_its_model = same_model(level.model or model, str(request.get("model", model)))
        if is_its_model and all(value_at(request, place) == wanted.get(place) for place in places):
            return index
    return None
