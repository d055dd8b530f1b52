"""Conversations in OpenAI chat form."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel

Message = dict[str, Any]
Tool = dict[str, Any]
Body = dict[str, Any]  # of a request or a reply, in any API

THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")


def text_of(message: Message) -> str:
    """A message's text, with a placeholder for each part that is not text. Thinking is left out."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    parts = (part for part in content if part.get("type") not in THINKING_PARTS)
    return "\n".join(part["text"] if part.get("text") is not None else f"[{part['type']}]" for part in parts)


def calls_of(message: Message) -> list[tuple[str, str]]:
    """The name and JSON arguments of each tool call. A custom tool's arguments are free text."""
    called = [call.get("custom") or call["function"] for call in message.get("tool_calls") or []]
    return [(each["name"], _as_json(each.get("arguments", each.get("input", "")))) for each in called]


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def tool_call(id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": _as_json(arguments)}}


def custom_call(id: str, name: str, text: str) -> dict[str, Any]:
    return {"id": id, "type": "custom", "custom": {"name": name, "input": text}}


def line_of(message: Message) -> str:
    """A message as plain text: who spoke, what they said and what they called."""
    parts = [text_of(message), *(f"{name} {arguments}" for name, arguments in calls_of(message))]
    return f"{message['role']}: " + " ".join(filter(None, parts))


def transcript(messages: list[Message]) -> str:
    """The conversation without its instructions."""
    return "\n".join(line_of(message) for message in messages if message["role"] not in ("system", "developer"))


def action_positions(messages: list[Message]) -> list[int]:
    """Where the agent acted. A level is chosen before each of these."""
    return [index for index, message in enumerate(messages) if message["role"] == "assistant"]


class _Part(BaseModel):
    type: str
    text: str | None = None


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = ""


class _Call(BaseModel):
    function: _Function


class _CustomCall(BaseModel):
    custom: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call | _CustomCall] | None = None


def checked(message: Message) -> Message:
    if _Message.model_validate(message).content is None and message["role"] == "user":
        raise ValueError("a user message has no content")
    return message


def _has_content(messages: list[Message]) -> list[Message]:
    if not transcript(messages):
        raise ValueError("there is no user, assistant or tool message to route")
    return messages


class Conversation(BaseModel):
    """A conversation from outside, checked and otherwise untouched."""

    messages: Annotated[list[Annotated[Message, AfterValidator(checked)]], AfterValidator(_has_content)]
