"""The messages of Anthropic's API and their blocks, as chat messages and back."""

from itertools import groupby

from effort_router.core.messages import Message, calls_of, text_of, tool_call
from effort_router.core.wire.api import THINKING, UPDATE, Item, chat_content, keeping, kept, without
from effort_router.core.wire.bodies import decode

API = "messages"
THINKING_BLOCKS = ("thinking", "redacted_thinking")


def messages_of(sent: list[Item], system: str | list[Item] | None = None) -> list[Message]:
    """Each tool's result becomes a message of its own."""
    messages: list[Message] = [{"role": "system", "content": text_of({"content": system})}] if system else []
    for message in sent:
        content = message.get("content")
        if message["role"] == "system":
            messages.append(_system(message))
        elif not isinstance(content, list):
            messages.append(message)
        elif message["role"] == "assistant":
            messages.append(turn_of(content))
        else:
            # The agent moves its cache markers as it goes, and replay sets its own.
            blocks = [without(block, "cache_control") for block in content]
            messages += [_result(block) for block in blocks if block["type"] == "tool_result"]
            if said := [block for block in blocks if block["type"] != "tool_result"]:
                messages.append({"role": message["role"], "content": chat_content(said, _chat_part)})
    return messages


def _system(sent: Item) -> Message:
    message = {"role": "developer", "content": text_of(sent)}
    if effort := (sent.get("output_config") or {}).get("effort"):
        message[UPDATE] = effort
    return keeping(message, API, [without(sent, "output_config")], []) if sent.get("content") else message


def turn_of(content: list[Item]) -> Message:
    blocks = [without(block, "cache_control", "parsed_output") for block in content]
    blocks = [without(block, "caller") if block.get("caller") == {"type": "direct"} else block for block in blocks]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    turn: Message = {"role": "assistant", "content": "".join(texts) or None}
    if thinking := [block for block in blocks if block["type"] in THINKING_BLOCKS]:
        turn[THINKING] = thinking
    if uses := [block for block in blocks if block["type"] == "tool_use"]:
        turn["tool_calls"] = [tool_call(use["id"], use["name"], use["input"]) for use in uses]
    return keeping(turn, API, [block for block in blocks if block.get("text") != ""], _blocks(turn))


def _result(block: Item) -> Message:
    message = {
        "role": "tool",
        "tool_call_id": block["tool_use_id"],
        "content": chat_content(block.get("content"), _chat_part),
    }
    return keeping(message, API, [block], []) if block.get("is_error") or "toolset_name" in block else message


def _chat_part(block: Item) -> Item:
    source = block["source"] if block["type"] == "image" else {}
    if source.get("type") == "base64":
        return {"type": "image_url", "image_url": {"url": f"data:{source['media_type']};base64,{source['data']}"}}
    if source.get("type") == "url":
        return {"type": "image_url", "image_url": {"url": source["url"]}}
    return without(block, "cache_control")


def sent_of(messages: list[Message]) -> list[Item]:
    """The results of one turn's calls, and what the user says next, go in one message.

    Few models take instructions in mid-conversation, so those go as the user's unless they were logged otherwise.
    """

    def role_of(message: Message) -> str:
        if message["role"] == "developer" and kept(message, API):
            return "system"
        return "assistant" if message["role"] == "assistant" else "user"

    sent: list[Item] = []
    for role, run in groupby(messages, role_of):
        items = [item for message in run for item in kept(message, API) or _blocks(message)]
        if role == "system":
            sent += items
        elif items:  # an empty message is refused
            sent.append({"role": role, "content": items})
    return sent


def _blocks(message: Message) -> list[Item]:
    content = message.get("content") or ""
    if message["role"] == "tool":
        result = content if isinstance(content, str) else [_block(part) for part in content]
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": result}]
    if message["role"] != "assistant" and not isinstance(content, str):
        return [_block(part) for part in content]
    blocks = list(message.get(THINKING) or message.get("thinking_blocks") or [])
    if (text := text_of(message)).strip():
        blocks.append({"type": "text", "text": text})
    for call, (name, arguments) in zip(message.get("tool_calls") or [], calls_of(message), strict=True):
        given = decode(arguments.encode(errors="replace")) or {}
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": given})
    return blocks


def _block(part: Item) -> Item:
    if part["type"] != "image_url":
        return part
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
