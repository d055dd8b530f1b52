"""Tool schemas for logs that have none: read from a user's file, or drafted from the calls."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import json_lines
from effort_router.core.messages import Tool
from effort_router.core.records import Trajectory
from effort_router.envs.data.logs.chat import clean_tools, json_object
from effort_router.envs.data.logs.logged import MALFORMED

TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def lacks_tools(trajectory: Trajectory) -> bool:
    return not trajectory.tools and any(message.get("tool_calls") for message in trajectory.messages)


def read_tools(path: Path) -> list[Tool]:
    listed = [each for _, record in json_lines(path) for each in record.get("tools") or [record]]
    try:
        tools = clean_tools(listed)
    except MALFORMED:
        tools = []
    if not tools:
        raise UserError(f"{path} should hold a JSON list of function schemas, each with a name")
    return tools


def tools_from_calls(trajectories: Iterable[Trajectory]) -> list[Tool]:
    """Each tool's name, and the names and types of its arguments. No value is kept, since it may be private."""
    calls = [call for each in trajectories for message in each.messages for call in message.get("tool_calls") or []]
    given: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for function in (call["function"] for call in calls if "function" in call):
        arguments = json_object(function["arguments"].encode())
        given[function["name"]] += [] if arguments is None else [arguments]
    tools: list[Tool] = [
        {"type": "function", "function": {"name": name, "description": "", "parameters": _schema(given[name] or [{}])}}
        for name in sorted(given)
    ]
    custom = sorted({call["custom"]["name"] for call in calls if "custom" in call})
    return tools + [{"type": "custom", "custom": {"name": name}} for name in custom]


def _schema(values: list[Any]) -> dict[str, Any]:
    """The narrowest types that all these values have. A key is required if every object has it."""
    types = {TYPES.get(type(value), "null") for value in values}
    names = sorted(types - {"integer"} if "number" in types else types)
    schema: dict[str, Any] = {"type": names[0] if len(names) == 1 else names} if names else {}
    if objects := [value for value in values if isinstance(value, dict)]:
        by_key = defaultdict(list)
        for each in objects:
            for key, value in each.items():
                by_key[key].append(value)
        schema["properties"] = {key: _schema(seen) for key, seen in by_key.items()}
        schema["required"] = [key for key, seen in by_key.items() if len(seen) == len(objects)]
    if "array" in types:
        schema["items"] = _schema([item for value in values if isinstance(value, list) for item in value])
    return schema
