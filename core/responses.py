"""Between the Responses API's items and chat messages, the form that everything else here works in."""

from typing import Any

from effort_router.core.messages import Message, Tool, calls_of, text_of, tool_call

Item = dict[str, Any]

REASONING = "reasoning_items"  # where an assistant message keeps the items that must go back with it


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
