"""One model call as a tracer or a gateway keeps it: an input and an output, each in whatever form the caller used.

Such logs mix the calls of many programs, so a call that cannot be read for certain is left out, and counted.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from effort_router.core.messages import THINKING_PARTS, Body, Message, tool_call
from effort_router.core.wire import APIS
from effort_router.core.wire.api import Item
from effort_router.core.wire.levels import effort_of
from effort_router.core.wire.obstacles import OWN_PARTS
from effort_router.envs.data.logs.chat import ROLES, decoded
from effort_router.envs.data.logs.formats.parts import from_parts
from effort_router.envs.data.logs.formats.requests import add_reply, api_of, logged_request
from effort_router.envs.data.logs.logged import MALFORMED, Logged, Record, Skipped

RECORD_INSTEAD = "Record them with `effort-router serve --log FILE --log-text`."
UNKNOWN_FORM = ("model calls are in no form of OpenAI, Anthropic, OpenTelemetry or LangChain", RECORD_INSTEAD)
NO_HISTORY = ("model calls lack the earlier turns of their conversation", RECORD_INSTEAD)

KNOWN_PARTS = {"text", "image_url", "refusal", *THINKING_PARTS}.union(*OWN_PARTS.values())
RESPONSES_PARTS = {"input_text", "output_text", *OWN_PARTS["responses"]}
ANTHROPIC_BLOCKS = {"text", "tool_use", "thinking", "redacted_thinking"}
# A text that opens like this is JSON that was cut short, or a conversation that was flattened.
NO_PROMPT = re.compile(r"""\s*(\[\s*\{|\{\s*["']|(system|developer|user|human|assistant):)""", re.IGNORECASE)
CUT_SHORT = ("length", "max_tokens", "content_filter", "error")


def or_skipped(read: Callable[..., Logged], *arguments: Any) -> Logged | Skipped:
    try:
        return read(*arguments)
    except Skipped as skipped:
        return Skipped(*skipped.args)  # without the traceback, which would keep the record in memory
    except MALFORMED:
        return Skipped(*UNKNOWN_FORM)


def perhaps_decoded(value: Any) -> Any:
    """A string may be JSON, or what the model said."""
    try:
        return decoded(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value
    except ValueError:
        return value


def read_call(title: str, given: Any, answer: Any, settings: Body) -> Logged:
    """`given` is a request or only its messages, and `settings` has what else is known of the request."""
    response = _response(perhaps_decoded(answer))
    request = _request(perhaps_decoded(given), settings, response)
    logged = logged_request(api_of(request), request)
    _check(logged)
    if response:
        add_reply(logged, request, response)
    # A tracer may write out settings that were never sent, as `reasoning: {effort: null}`.
    logged.asked = {key: value for key, value in logged.asked.items() if not _is_unset(value)}
    logged.format = title
    return logged.cleaned()


def _is_unset(setting: Any) -> bool:
    return isinstance(setting, dict) and all(value is None for value in setting.values())


def are_items(entries: list[Item]) -> bool:
    """Whether these are items of the Responses API."""
    parts = (part for each in entries if isinstance(each.get("content"), list) for part in each["content"])
    has_items = any("role" not in each and "type" in each for each in entries)
    return has_items or any(isinstance(part, dict) and part.get("type") in RESPONSES_PARTS for part in parts)


def _request(given: Any, settings: Body, response: Record | None) -> Record:
    by_responses = bool(response and response.get("object") == "response")
    if response and by_responses:  # a reply of that API repeats its request's settings
        repeated = ("instructions", "tools", "previous_response_id", "model")
        settings = settings | {key: response[key] for key in repeated if response.get(key)}
        settings["reasoning_effort"] = effort_of(response) or settings.get("reasoning_effort")
    request = settings | (given if isinstance(given, dict) else {"messages": given})
    entries = request.pop("messages", None) or request.pop("input")
    if isinstance(entries, str):
        if NO_PROMPT.match(entries):
            raise Skipped(*UNKNOWN_FORM)
        entries = [{"role": "user", "content": entries}]
    if by_responses or are_items(entries) or request.get("instructions") or request.get("previous_response_id"):
        return request | {"input": entries}

    # LangChain's handler lists the tools among the messages.
    offered = [each for each in entries if each["role"] == "tool" and _is_schema(each)]
    request["tools"] = [each["content"] for each in offered] or request.get("tools")
    messages = [message for each in entries if each not in offered for message in _messages(each)]
    request["messages"] = messages
    if api_of(request).name == "messages" and messages[0]["role"] == "system":
        request |= {"system": messages[0]["content"], "messages": messages[1:]}
    return request


def _is_schema(message: Message) -> bool:
    content = message.get("content")
    is_named = isinstance(content, dict) and ("function" in content or "input_schema" in content)
    return is_named and not message.get("tool_call_id")


def _messages(entry: Message) -> list[Message]:
    if "parts" in entry:
        return from_parts(entry)
    if "additional_kwargs" not in entry and not any("args" in call for call in entry.get("tool_calls") or []):
        return [entry]
    # LangChain's. In JavaScript a result has its tool's name for a role.
    calls = (entry.get("additional_kwargs") or {}).get("tool_calls") or [
        tool_call(call["id"], call["name"], call["args"]) if "args" in call else call
        for call in entry.get("tool_calls") or []
    ]
    has_own_calls = isinstance(entry.get("content"), list) and any("input" in block for block in entry["content"])
    role = entry["role"] if entry["role"] in ROLES else "tool"
    content = [x for x in entry["content"] if "input" not in x] if has_own_calls and calls else entry.get("content")
    return [entry | {"role": role, "content": content, "tool_calls": calls}]


def _response(answer: Any) -> Record | None:
    """A reply in the form of one of the APIs, or only its message."""
    if not answer or answer in ("None", "null"):  # as a tracer prints no reply
        return None
    if isinstance(answer, str):
        return {"role": "assistant", "content": answer}
    entries = answer if isinstance(answer, list) else [answer]
    is_reply = isinstance(answer, dict) and any(api.is_reply(answer) for api in APIS.values())
    if is_reply and not ("role" in answer and are_items(entries)):  # a message of Responses looks like Anthropic's
        return answer
    if all(each.get("type") in ANTHROPIC_BLOCKS for each in entries):
        return {"role": "assistant", "content": entries}
    if are_items(entries):
        return {"output": entries}
    choice = entries[0]  # of several, the caller most likely took the first
    [message] = _messages(choice.get("message") or choice)
    if message["role"] != "assistant":
        raise ValueError("the output is not the model's")
    return None if choice.get("finish_reason") in CUT_SHORT else message


def _check(logged: Logged) -> None:
    """A tracer may have dropped the id of a stored conversation, or kept a framework's own messages."""
    messages = logged.messages
    for message in messages:
        is_own_data = message["role"] == "tool" or not isinstance(message.get("content"), list)
        if not is_own_data and not KNOWN_PARTS.issuperset(part["type"] for part in message["content"]):
            raise Skipped(*UNKNOWN_FORM)
    first_turn = next((each["role"] for each in messages if each["role"] not in ("system", "developer")), "tool")
    answers_nothing = any(
        each["role"] in ("tool", "function") and before["role"] not in ("assistant", "tool")
        for before, each in pairwise(messages)
    )
    if not logged.continues and (first_turn == "tool" or answers_nothing):
        raise Skipped(*NO_HISTORY)
