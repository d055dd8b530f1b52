"""Requests that do more than ask for a reply, and so must never be made only to be thrown away."""

import re

from effort_router.core.messages import Body, Tool

# A conversation on the server grows, a stored prompt may bring tools, and the rest are tools or work on the server.
ACTING = ("conversation", "background", "prompt", "mcp_servers", "container", "web_search_options", "plugins")
# The caller runs these. Any other tool, known or not, is taken to be run by the server.
CALLERS_TOOLS = re.compile(
    r"function|custom|local_shell|apply_patch|computer|computer_use_preview|(bash|text_editor|computer|memory)_\d{8}"
)


def has_effects(request: Body) -> bool:
    acts = any(request.get(name) not in (None, False, []) for name in ACTING)
    return acts or not all(map(_is_run_by_caller, request.get("tools") or []))


def _is_run_by_caller(tool: Tool) -> bool:
    kind = tool.get("type") or "custom"  # Anthropic's own functions need no type
    if kind == "namespace":
        return all(map(_is_run_by_caller, tool["tools"]))
    return bool(CALLERS_TOOLS.fullmatch(kind))
