"""Undoing the markers of gpt-oss's Harmony format, which servers sometimes leave in a reply."""

import re

from effort_router.core.messages import Message, tool_call

_PART = re.compile(r"(.*?)<\|message\|>(.*?)(?:<\|(?:end|call|return)\|>|$)", re.DOTALL)


def without_markers(message: Message) -> Message:
    """Cleans tool names, and turns channels left in the text into the reply and the calls that they stand for."""
    calls = [
        {**call, "function": {**call["function"], "name": _tool_name(call["function"]["name"])}}
        if call.get("function")
        else call
        for call in message.get("tool_calls") or []
    ]
    content = message.get("content")
    if isinstance(content, str) and "<|channel|>" in content and "<|message|>" in content:
        said: list[str] = []
        leaked: list[Message] = []
        for header, body in _PART.findall(content):
            if recipient := re.search(r"to=functions\.([\w.-]+)", header):
                leaked.append(tool_call(f"call_leaked_{len(leaked)}", recipient[1], body))
            elif "<|channel|>analysis" not in header:
                said.append(body)
        content, calls = "\n".join(said), calls or leaked
    return {**message, "content": content, **({"tool_calls": calls} if calls else {})}


def _tool_name(name: str) -> str:
    return name.partition("<|")[0].strip().removeprefix("functions.")
