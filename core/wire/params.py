"""Setting request parameters, such as a level's. Labelling and the proxy both do it here, so they send the same."""

from collections.abc import Iterator
from typing import Any

from effort_router.core.messages import Body

Place = tuple[str, ...]  # of a value in a request

# OpenAI's Chat, then Responses and OpenRouter, then Anthropic, then llama.cpp.
EFFORT_PLACES: list[Place] = [
    ("reasoning_effort",),
    ("reasoning", "effort"),
    ("output_config", "effort"),
    ("chat_template_kwargs", "reasoning_effort"),
]
LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
# These replace what was there, and a null inside one, as in a schema, is sent.
WHOLE = ("tool_choice", "response_format", "format")


def limit_of(request: Body) -> int | None:
    return next((request[name] for name in LIMITS if isinstance(request.get(name), int)), None)


def with_params(body: Body, params: Body) -> Body:
    """A copy with each parameter set, and what lies beside it kept. One that is set to null is not sent."""
    for place, value in leaves(params):
        body = with_value(body, place, value)
    return body


def leaves(params: Body, above: Place = ()) -> Iterator[tuple[Place, Any]]:
    for key, value in params.items():
        if isinstance(value, dict) and value and key not in WHOLE:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def value_at(body: Body, place: Place) -> Any:
    inside: Any = body
    for key in place:
        inside = inside.get(key) if isinstance(inside, dict) else None
    return inside


def with_value(body: Body, place: Place, value: Any) -> Body:
    """A copy with `value` in its place, or for None with nothing there."""
    if value_at(body, place) == value:
        return body
    key, below = place[0], place[1:]
    if below:
        inside = body[key] if isinstance(body.get(key), dict) else {}
        value = with_value(inside, below, value) or None
    if value is None:
        return {name: each for name, each in body.items() if name != key}
    return {**body, key: value}
