"""The items of OpenAI's Responses API, as chat messages and back."""

from itertools import groupby

from effort_router.core.messages import Message, calls_of, custom_call, text_of, tool_call
from effort_router.core.wire.api import REASONING, UPDATE, Item, chat_content, keeping, kept, without

API = "responses"
# Tools that the agent runs itself, besides functions. Those that the server runs are part of the model's turn.
BUILT_IN_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "tool_search_call")
RESULTS = (
    *("function_call_output", "custom_tool_call_output", "tool_search_output"),
    *("shell_call_output", "local_shell_call_output", "apply_patch_call_output", "computer_call_output"),
)
FROM_THE_CALLER = ("configuration_update", "item_reference", "compaction", "mcp_approval_response")
# These differ from one sample of an action to the next, or say nothing of what it does.
NOT_ARGUMENTS = ("type", "id", "call_id", "status", "caller", "created_by", "pending_safety_checks", "environment")


def kind_of(item: Item) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def is_the_models(item: Item) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    return not _is_result(item) and kind_of(item) not in FROM_THE_CALLER


def _is_result(item: Item) -> bool:
    return item.get("type") in RESULTS and item.get("execution") != "server"


def messages_of(items: str | list[Item], instructions: str | None = None) -> list[Message]:
    """A request's `input`, a response's `output`, or both. All that the model gave in one turn is one message."""
    messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
    if isinstance(items, str):
        return [*messages, {"role": "user", "content": items}]
    for by_model, run in groupby(items, is_the_models):
        together = list(run)
        messages += [_turn(together)] if by_model else map(_given, together)
    return messages


def _turn(items: list[Item]) -> Message:
    turn: Message = {"role": "assistant", "content": None}
    plain = []  # without the ids that tie an item to the response that it came in
    for item in items:
        kind = kind_of(item)
        if kind == "message":
            text = text_of({"content": chat_content(item["content"], _chat_part)})
            turn["content"] = "\n".join(filter(None, [turn["content"], text]))
            if text:
                plain.append(without({"role": "assistant", "content": text, "phase": item.get("phase")}))
            continue
        if kind == "reasoning":
            turn.setdefault(REASONING, []).append(item)
        elif kind in ("function_call", "custom_tool_call"):
            needed = ("type", "call_id", "name", "namespace", "arguments", "input")
            item = {key: item[key] for key in needed if item.get(key) is not None}
            turn.setdefault("tool_calls", []).append(_call(item))
        elif kind in BUILT_IN_CALLS and item.get("execution") != "server":
            call = tool_call(item["call_id"], kind.removesuffix("_call"), without(item, *NOT_ARGUMENTS))
            turn.setdefault("tool_calls", []).append(call)
        plain.append(item)
    return keeping(turn, API, plain, _items(turn))


def _call(item: Item) -> Item:
    name = f"{item['namespace']}.{item['name']}" if item.get("namespace") else item["name"]
    if item["type"] == "custom_tool_call":
        return custom_call(item["call_id"], name, item.get("input", ""))
    return tool_call(item["call_id"], name, item.get("arguments", ""))


def _given(item: Item) -> Message:
    kind = kind_of(item)
    if kind == "message":
        message = {"role": item["role"], "content": chat_content(item["content"], _chat_part)}
        return message if isinstance(message["content"], str) else keeping(message, API, [item], _items(message))
    if _is_result(item):
        call_id = item.get("call_id") or item["id"]
        message = {"role": "tool", "tool_call_id": call_id, "content": chat_content(_output_of(item), _chat_part)}
        return message if kind == "function_call_output" else keeping(message, API, [without(item)], [])
    message = {"role": "developer", "content": ""}
    if kind == "configuration_update" and (effort := (item.get("reasoning") or {}).get("effort")):
        message[UPDATE] = effort
        item = without(item, "reasoning", "id")
        if item.keys() == {"type"}:
            return message
    return keeping(message, API, [item], [])


def _output_of(result: Item) -> str | list[Item] | None:
    output = result.get("output")
    if result["type"] == "shell_call_output" and isinstance(output, list):
        return "\n".join(filter(None, (each.get(stream) for each in output for stream in ("stdout", "stderr"))))
    if result["type"] == "computer_call_output":
        return "[screenshot]"
    return output or result.get("status") if result["type"] == "apply_patch_call_output" else output


def _chat_part(part: Item) -> Item:
    if (text := part.get("text", part.get("refusal"))) is not None:
        return {"type": "text", "text": text}
    if part["type"] == "input_image" and part.get("image_url"):
        detail = None if part.get("detail") == "auto" else part.get("detail")
        return {"type": "image_url", "image_url": without({"url": part["image_url"], "detail": detail})}
    return part


def items_of(messages: list[Message]) -> list[Item]:
    items: list[Item] = []
    custom = set()  # the calls whose results have a type of their own
    for message in messages:
        custom |= {call["id"] for call in message.get("tool_calls") or [] if "custom" in call}
        items += kept(message, API) or _items(message, message.get("tool_call_id") in custom)
    return items


def _items(message: Message, answers_custom_call: bool = False) -> list[Item]:
    if message["role"] == "tool":
        kind = "custom_tool_call_output" if answers_custom_call else "function_call_output"
        return [{"type": kind, "call_id": message["tool_call_id"], "output": _input_content(message)}]
    if message["role"] != "assistant":
        return [{"role": message["role"], "content": _input_content(message)}]
    items = list(message.get(REASONING, []))
    if text := text_of(message):
        items.append({"role": "assistant", "content": text})
    for call, (name, given) in zip(message.get("tool_calls") or [], calls_of(message), strict=True):
        kind, key = ("custom_tool_call", "input") if "custom" in call else ("function_call", "arguments")
        items.append({"type": kind, "call_id": call["id"], "name": name, key: given})
    return items


def _input_content(message: Message) -> str | list[Item]:
    content = message.get("content") or ""
    return content if isinstance(content, str) else [_input_part(part) for part in content]


def _input_part(part: Item) -> Item:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part
