"""Tools in chat form, from any API's. A provider's built-in tools and namespaces stay as they are.

Where Chat writes `{"type": T, T: {…}}`, Responses writes `{"type": T, …}`: in tools, in `tool_choice` and in formats.
"""

import re
from typing import Any

from effort_router.core.messages import Tool

NESTED_TYPES = ("function", "custom", "grammar", "json_schema", "allowed_tools")
# The server calls these on the agent's behalf, with keys that are written in the tool.
REMOTE_TYPES = ("mcp", "mcp_toolset")


def flat(value: Any) -> Any:
    if not isinstance(value, dict) or value.get("type") not in NESTED_TYPES or value["type"] not in value:
        return value
    return {"type": value["type"], **_within(value[value["type"]], flat)}


def nested(value: Any) -> Any:
    if not isinstance(value, dict) or value.get("type") not in NESTED_TYPES or value["type"] in value:
        return value
    fields = {key: each for key, each in value.items() if key != "type" and each is not None}
    return {"type": value["type"], value["type"]: _within(fields, nested)}


def _within(fields: dict[str, Any], convert: Any) -> dict[str, Any]:
    """A custom tool's grammar, and the tools that a choice allows, are written the same way."""
    converted = dict(fields)
    if "format" in fields:
        converted["format"] = convert(fields["format"])
    if "tools" in fields:
        converted["tools"] = [convert(tool) for tool in fields["tools"]]
    return converted


def is_anthropics(tool: Tool) -> bool:
    """Its built-in tools have a version, as in `bash_20250124`."""
    return bool(re.search(r"_\d{8}$|^mcp_toolset$|^tool_search_tool_", tool.get("type") or ""))


def chat_tool(tool: Tool) -> Tool:
    """From any API's form, or from a bare function."""
    kind = "function" if "input_schema" in tool else tool.get("type") or "function"
    if kind == "function":
        function = tool.get("function") or tool
        function = {"parameters": function.get("input_schema")} | function
        if not function["name"]:
            raise ValueError("a tool has no name")
        kept = ("description", "parameters", "strict", "defer_loading")
        schema = {key: function[key] for key in kept if function.get(key)}
        return {"type": "function", "function": {"name": function["name"], **schema}}
    if kind in REMOTE_TYPES:
        return {"type": kind}
    return nested({key: value for key, value in tool.items() if value is not None and key != "cache_control"})
