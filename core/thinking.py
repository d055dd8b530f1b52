"""A reply's thinking and its answer, told apart, whether the server gives fields, parts or tags."""

import re

from effort_router.core.messages import Message, text_of

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENS = rf"<{_TAG}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>"
_CLOSES = rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>"
_MARK = re.compile(rf"({_OPENS})|{_CLOSES}", re.IGNORECASE)


def without_thinking(text: str) -> str:
    """A chat template may have written the opening tag, and thinking that was cut off has no closing one."""
    marks = list(_MARK.finditer(text))
    start = max((mark.end() for mark in marks if not mark[1]), default=0)
    end = min((mark.start() for mark in marks if mark.start() >= start), default=len(text))
    if text[start:end].strip() or not marks or not marks[0][1]:
        return text[start:end]
    return text[: marks[0].start()]  # the answer came first


def answer_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = [part for part in content if part["type"] != "reasoning_text" and not part.get("thought")]
    return without_thinking(text_of({"content": content}))


def said_in(message: Message) -> Message:
    """A reply with its answer and its tool calls alone."""
    calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
    return {"role": "assistant", "content": answer_of(message).strip(), **calls}


def thinking_length(message: Message) -> int:
    """In characters, of all that the server sent of it. Encrypted thinking grows with its text, so it counts too."""
    fields = [value for name, value in message.items() if name.startswith(("reasoning", "thinking"))]
    return _length(fields) + max(_length(message.get("content")) - len(answer_of(message).strip()), 0)


def _length(value: object) -> int:
    if isinstance(value, dict):
        return _length([each for name, each in value.items() if name not in ("type", "id", "status", "signature")])
    if isinstance(value, list):
        return sum(map(_length, value))
    return len(_MARK.sub("", value).strip()) if isinstance(value, str) else 0
