"""Clean chat messages and tool schemas, which any server accepts, from those that logs hold."""

import json
from collections import Counter
from typing import Any

from effort_router.core.messages import Message, Tool, text_of, tool_call
from effort_router.core.wire.harmony import without_markers

ROLES = ("system", "developer", "user", "assistant", "tool")


def decoded(value: Any) -> Any:
    """Logs often keep JSON inside a string."""
    return json.loads(value.strip() or "null") if isinstance(value, str) else value


def clean_messages(logged: list[Message]) -> list[Message]:
    """Keeps only what was said and called. Every call gets an id of its own, and every result its call's."""
    messages: list[Message] = []
    uses: Counter[str] = Counter()
    waiting: list[tuple[str | None, str]] = []  # the last turn's unanswered calls: their ids in the log, and ours
    for number, message in enumerate(logged, start=1):
        role = str(message["role"]).strip().lower().replace("function", "tool")
        if role not in ROLES:
            raise ValueError(f"message {number} has a role other than {', '.join(ROLES)}")
        content = _content(message.get("content"), role)
        if role == "tool":
            if not waiting:
                raise ValueError(f"message {number} is a tool's result, but no call is waiting for one")
            named = message.get("tool_call_id") or message.get("id")
            _, ours = waiting.pop(next((at for at, (theirs, _) in enumerate(waiting) if theirs == named), 0))
            messages.append({"role": role, "tool_call_id": ours, "content": content or ""})
        elif role == "assistant":
            calls, waiting = [], []
            for call in decoded(message.get("tool_calls")) or filter(None, [message.get("function_call")]):
                function, name = call.get("function") or call, str(call.get("id") or "call")
                while uses[ours := f"{name}_{uses[name]}" if uses[name] else name]:
                    uses[name] += 1
                uses[ours] += 1
                calls.append(tool_call(ours, function["name"], function.get("arguments") or "{}"))
                waiting.append((call.get("id"), ours))
            turn = {"role": role, "content": content or (None if calls else "")}
            messages.append(without_markers(turn | ({"tool_calls": calls} if calls else {})))
        else:
            messages.append({"role": role, "content": content or ""})
    return messages


def _content(content: Any, role: str) -> Any:
    if content is None or isinstance(content, str):
        return content
    are_parts = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
    kinds = {part["type"] for part in content} if are_parts else set()
    if kinds & {"tool_use", "tool_result"}:
        raise ValueError("its tool calls are in Anthropic's form; convert them to OpenAI's")
    if not are_parts or (role == "tool" and kinds != {"text"}):
        return json.dumps(content, ensure_ascii=False)
    text = text_of({"content": content})
    return text if kinds <= {"text"} else content


def clean_tools(logged: Any) -> list[Tool]:
    """Function schemas in chat form, from that form, Responses' flat one or bare functions."""
    tools = []
    for tool in decoded(logged) or []:
        function = tool.get("function") or tool
        if tool.get("type", "function") == "function":  # a provider's own tools cannot be replayed
            schema = {key: function[key] for key in ("description", "parameters", "strict") if function.get(key)}
            tools.append({"type": "function", "function": {"name": function["name"], **schema}})
    return tools
