"""OpenAI's Responses API, whose items become chat messages and back."""

from typing import Any

from effort_router.core.messages import Body, Message, Tool, calls_of, text_of, tool_call
from effort_router.core.wire.api import REASONING, Api
from effort_router.core.wire.bodies import decode
from effort_router.core.wire.events import Stream

Item = dict[str, Any]

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Api):
    name, title, path = "responses", "OpenAI Responses", "/responses"

    def request(self, messages: list[Message], tools: list[Tool], seed: int) -> Body:
        return {
            "input": items_of(messages),
            **({"tools": [flat_tool(tool) for tool in tools]} if tools else {}),
            "store": False,
            "include": ["reasoning.encrypted_content"],  # with nothing stored, this is how reasoning goes back
        }

    def named(self, params: Body) -> Body:
        renamed = dict(params)
        if "reasoning_effort" in renamed:
            renamed["reasoning"] = {**(renamed.get("reasoning") or {}), "effort": renamed.pop("reasoning_effort")}
        if "max_completion_tokens" in renamed:
            renamed.setdefault("max_output_tokens", renamed.pop("max_completion_tokens"))
        return renamed

    def is_request(self, body: Body) -> bool:
        return "input" in body

    def messages_in(self, request: Body) -> list[Message]:
        return messages_of(request.get("input") or [], request.get("instructions"))

    def is_reply(self, body: Body) -> bool:
        return "output" in body

    def turn_in(self, response: Body) -> tuple[Message, str | None]:
        ended = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
        turns = messages_of(response["output"])
        return turns[-1] if turns else {}, "length" if ended in ("incomplete", "max_output_tokens") else ended

    def stream(self, keep_text: bool) -> Stream:
        return _ResponsesStream()

    def continues(self, request: Body) -> str | None:
        return request.get("previous_response_id") or None

    def names_stored_items(self, request: Body) -> bool:
        items = request.get("input")
        return bool(request.get("conversation")) or (isinstance(items, list) and any(map(_is_reference, items)))

    def stored(self, request: Body, response: Body) -> list[Message] | None:
        if request.get("store") is False or response.get("status") in ("queued", "in_progress"):
            return None
        return messages_of(request.get("input") or []) + messages_of(response["output"])


class _ResponsesStream(Stream):
    """The last event holds the whole reply."""

    def on_event(self, data: bytes) -> None:
        event = decode(data) if any(name.encode() in data for name in LAST_EVENTS) else None
        if event and event.get("type") in LAST_EVENTS and isinstance(event.get("response"), dict):
            self.whole = event["response"]


def _is_reference(item: Body) -> bool:
    return item.get("type") == "item_reference" or (not item.get("type") and "role" not in item)


def messages_of(items: str | list[Item], instructions: str | None = None) -> list[Message]:
    """A request's `input`, a response's `output`, or both. All that the model gave in one turn is one message."""
    messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []

    def turn() -> Message:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        return messages[-1]

    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or "message"
        if kind == "message" and item["role"] == "assistant":
            said = text_of(turn()), text_of({"content": _chat_content(item["content"])})
            turn()["content"] = "\n".join(filter(None, said))
        elif kind == "message":
            messages.append({"role": item["role"], "content": _chat_content(item["content"])})
        elif kind == "reasoning":
            turn().setdefault(REASONING, []).append(item)
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments", item.get("input", ""))
            turn().setdefault("tool_calls", []).append(tool_call(item["call_id"], item["name"], arguments))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _chat_content(item["output"])})
    return messages


def _chat_content(content: str | list[Item] | None) -> str | list[Item]:
    if not isinstance(content, list):
        return content or ""
    parts = [_chat_part(part) for part in content]
    return text_of({"content": parts}) if all(part["type"] == "text" for part in parts) else parts


def _chat_part(part: Item) -> Item:
    if (text := part.get("text", part.get("refusal"))) is not None:
        return {"type": "text", "text": text}
    if part["type"] == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part


def items_of(messages: list[Message]) -> list[Item]:
    items: list[Item] = []
    for message in messages:
        if message["role"] == "tool":
            output = _input_content(message)
            items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": output})
        elif message["role"] != "assistant":
            items.append({"role": message["role"], "content": _input_content(message)})
        else:
            items += message.get(REASONING, [])
            if text := text_of(message):
                items.append({"role": "assistant", "content": text})
            for call, (name, arguments) in zip(message.get("tool_calls") or [], calls_of(message), strict=True):
                items.append({"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments})
    return items


def _input_content(message: Message) -> str | list[Item]:
    content = message.get("content") or ""
    return content if isinstance(content, str) else [_input_part(part) for part in content]


def _input_part(part: Item) -> Item:
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


def flat_tool(tool: Tool) -> Tool:
    """Responses would make a schema strict unless told not to, and Chat would not."""
    return {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool
