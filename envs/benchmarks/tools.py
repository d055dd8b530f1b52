"""Tools as the agent sees them: their schemas, its calls, and our replies."""

import json
from collections.abc import Awaitable, Callable, Mapping
from math import ceil
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from effort_router.core.files import describe
from effort_router.core.messages import Message, Tool, calls_of

NOT_RUN = "Error: only the first call of a turn is run."


class Mistake(Exception):
    """A call that cannot be run. It is the agent's doing, so the agent is told and the episode goes on."""


class Arguments(BaseModel):
    """The arguments of one tool. A subclass's docstring is what the agent is told about the tool."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


Toolbox = Mapping[str, type[Arguments]]


def schemas_of(toolbox: Toolbox) -> list[Tool]:
    schemas = {name: kind.model_json_schema() for name, kind in toolbox.items()}
    return [
        {"type": "function", "function": {"name": name, "description": schema.pop("description"), "parameters": schema}}
        for name, schema in schemas.items()
    ]


def checked(toolbox: Toolbox, name: str, arguments: dict[str, Any]) -> Arguments:
    if name not in toolbox:
        raise Mistake(f"there is no tool {name}; the tools are {', '.join(toolbox)}")
    try:
        return toolbox[name].model_validate(arguments)
    except ValidationError as error:
        raise Mistake(describe(error)) from None


async def answer_calls(
    action: Message, run: Callable[[str, dict[str, Any]], Awaitable[str]], first_only: bool
) -> list[Message]:
    """A reply to every call, since servers refuse a history in which one has none."""
    replies: list[Message] = []
    for call, (name, arguments) in zip(action["tool_calls"], calls_of(action), strict=True):
        try:
            content = NOT_RUN if first_only and replies else await run(name, _object(arguments))
        except Mistake as mistake:
            content = f"Error: {mistake}"
        replies.append({"role": "tool", "tool_call_id": call.get("id"), "content": content})
    return replies


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise Mistake("the arguments are not a JSON object")
    return value


def part_of(text: str, number: int, size: int) -> str:
    """A long text is read part by part, so that one page cannot fill the backbone's context."""
    parts = ceil(len(text) / size) or 1
    if not 1 <= number <= parts:
        raise Mistake(f"part must be from 1 to {parts}")
    return text if parts == 1 else f"{text[(number - 1) * size : number * size]}\n[part {number} of {parts}]"
