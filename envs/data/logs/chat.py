"""Clean chat messages and tool schemas, which any server accepts, from those that logs hold."""

import json
from collections import Counter
from typing import Any

from pydantic_core import from_json

from effort_router.core.messages import Message, Tool, custom_call, text_of, tool_call
from effort_router.core.wire.api import NATIVE, REASONING, SENT_BACK, UPDATE, Item
from effort_router.core.wire.harmony import without_markers
from effort_router.core.wire.tools import chat_tool

ROLES = ("system", "developer", "user", "assistant", "tool")
# A tool's result that is a list of anything else is data.
RESULT_PARTS = {"text", "image_url", "input_image", "input_file", "document", "search_result", "tool_reference"}


def decoded(value: Any) -> Any:
    """Logs often keep JSON inside a string."""
    return _parsed(value.strip() or "null") if isinstance(value, str) else value


def json_object(content: bytes) -> dict[str, Any] | None:
    """The JSON object in `content`, if that is what it holds."""
    try:
        value = _parsed(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _parsed(content: str | bytes) -> Any:
    """pydantic's JSON is the faster, but refuses half an emoji."""
    try:
        return from_json(content)
    except ValueError:
        return mended(json.loads(content))


def mended(value: Any) -> Any:
    """With `?` for half an emoji, which is left where a logger cut a text short."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def clean_messages(logged: list[Message]) -> list[Message]:
    """Keeps only what was said, thought and called. Every call gets an id of its own, and every result its call's.

    An update of the effort is left out, since it would win over the level that a step is replayed at.
    """
    messages: list[Message] = []
    uses: Counter[str] = Counter()
    waiting: list[tuple[str | None, str]] = []  # the last turn's unanswered calls: their ids in the log, and ours
    keep_ids = any(NATIVE in message for message in logged)  # an API's own items name them too
    first_turn = next((at for at, message in enumerate(logged) if message["role"] == "assistant"), 0)
    for number, message in enumerate(logged, start=1):
        role = str(message["role"]).strip().lower().replace("function", "tool")
        if role not in ROLES:
            raise ValueError(f"message {number} has a role other than {', '.join(ROLES)}")
        content = _content(message.get("content"), role)
        native = {NATIVE: message[NATIVE]} if message.get(NATIVE) else {}
        if role == "tool":
            named = message.get("tool_call_id") or message.get("id")
            if not waiting and number <= first_turn:  # a sliding window has cut its call off
                waiting.append((named, str(named or "call")))
            if not waiting:
                raise ValueError(f"message {number} is a tool's result, but no call is waiting for one")
            _, ours = waiting.pop(next((at for at, (theirs, _) in enumerate(waiting) if theirs == named), 0))
            messages.append({"role": role, "tool_call_id": ours, "content": content or "", **native})
        elif role == "assistant":
            calls, waiting = [], []
            for call in decoded(message.get("tool_calls")) or filter(None, [message.get("function_call")]):
                name = str(call.get("id") or "call")
                ours = name if keep_ids else _unused(name, uses)
                calls.append(_call(call, ours))
                waiting.append((call.get("id"), ours))
            turn = {"role": role, "content": content or (None if calls else ""), **_sent_back(message)}
            messages.append(without_markers(turn | ({"tool_calls": calls} if calls else {})))
        elif content or native or UPDATE not in message:
            messages.append({"role": role, "content": content or "", **native})
    return messages


def _unused(name: str, uses: Counter[str]) -> str:
    while uses[ours := f"{name}_{uses[name]}" if uses[name] else name]:
        uses[name] += 1
    uses[ours] += 1
    return ours


def _call(logged: Item, id: str) -> Item:
    if custom := logged.get("custom"):
        return custom_call(id, custom["name"], custom.get("input") or "")
    function = logged.get("function") or logged
    signature = {"extra_content": logged["extra_content"]} if logged.get("extra_content") else {}  # Gemini's
    return tool_call(id, function["name"], function.get("arguments") or "{}") | signature


def _sent_back(message: Message) -> Message:
    """Its reasoning, but for items that only name reasoning on the server, which a replay cannot count on."""

    def self_contained(items: list[Item]) -> list[Item]:
        return [x for x in items if x.get("type") != "reasoning" or x.get("encrypted_content") or x.get("content")]

    kept = {key: message.get(key) for key in SENT_BACK}
    kept[REASONING] = self_contained(message.get(REASONING) or [])
    if native := message.get(NATIVE):
        kept[NATIVE] = native | {"items": self_contained(native["items"])}
    return {key: value for key, value in kept.items() if value}


def _content(content: Any, role: str) -> Any:
    if content is None or isinstance(content, str):
        return content
    are_parts = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
    kinds = {part["type"] for part in content} if are_parts else set()
    if kinds & {"tool_use", "tool_result"}:
        raise ValueError("its tool calls are partly in Anthropic's form and partly in OpenAI's")
    if not are_parts or (role == "tool" and not (kinds and kinds <= RESULT_PARTS)):
        return json.dumps(content, ensure_ascii=False)
    text = text_of({"content": content})
    return text if kinds <= {"text"} else content


def clean_tools(logged: Any) -> list[Tool]:
    return [chat_tool(tool) for tool in decoded(logged) or []]
