"""Anthropic's Messages API."""

from collections import defaultdict
from itertools import takewhile
from typing import ClassVar

from effort_router.core.messages import Body, Message, Tool, text_of
from effort_router.core.wire.api import NATIVE, Api, Item, without
from effort_router.core.wire.blocks import API, THINKING_BLOCKS, messages_of, sent_of, turn_of
from effort_router.core.wire.bodies import decode
from effort_router.core.wire.events import Stream
from effort_router.core.wire.params import value_at, with_params, with_value
from effort_router.core.wire.tools import is_anthropics

VERSION = "2026-10-21"
ENDINGS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}
CHOICES = {"auto": "auto", "none": "none", "required": "any"}  # Chat's, and this API's
NO_SUCH_PARAMS = ("store", "verbosity")  # which the pipeline sets, and which would be refused
# Each kind of delta in a stream: the field that holds its piece, which its block has too.
PIECES = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Messages(Api):
    name, title, path = API, "Anthropic Messages", "/messages"
    update_headers: ClassVar = {"anthropic-beta": "mid-conversation-output-config-2026-07-01"}

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def headers(self, request: Body) -> dict[str, str]:
        has_update = any("output_config" in message for message in request["messages"])
        return {"anthropic-version": VERSION} | (self.update_headers if has_update else {})

    def error(self, message: str) -> Body:
        return {"type": "error", "error": {"type": "proxy_error", "message": message}}

    def request(self, messages: list[Message], tools: list[Tool], seed: int, model: str) -> Body:
        instructions = list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))
        # Nothing is cached unless it is asked for.
        body: Body = {"messages": sent_of(messages[len(instructions) :]), "cache_control": {"type": "ephemeral"}}
        if system := "\n\n".join(filter(None, map(text_of, instructions))):
            body["system"] = system
        return body | ({"tools": [_tool(tool) for tool in tools]} if tools else {})

    def takes_tool(self, tool: Tool) -> bool:
        return "function" in tool or is_anthropics(tool)

    def named(self, params: Body) -> Body:
        ours = {key: value for key, value in params.items() if key not in NO_SUCH_PARAMS}
        theirs: Body = {}
        if "reasoning_effort" in ours:
            effort = ours.pop("reasoning_effort")
            theirs["output_config"] = {"effort": None if effort == "none" else effort}
            if effort:  # a budget would be refused beside either type
                theirs["thinking"] = {"type": "disabled" if effort == "none" else "adaptive", "budget_tokens": None}
        if limit := ours.pop("max_completion_tokens", None):
            theirs["max_tokens"] = limit
        if "response_format" in ours:
            schema = value_at(ours, ("response_format", "json_schema", "schema"))
            theirs.setdefault("output_config", {})["format"] = schema and {"type": "json_schema", "schema": schema}
            del ours["response_format"]
        if "tool_choice" in ours or "parallel_tool_calls" in ours:
            theirs["tool_choice"] = _choice(ours.pop("tool_choice", None), ours.pop("parallel_tool_calls", None))
        nulls = {key: None for key, value in ours.items() if value is None}
        return with_params(theirs, ours) | nulls

    def shaping(self, request: Body) -> Body:
        choice = request.get("tool_choice") or {}
        params: Body = {}
        if choice.get("type") == "tool":
            params["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        else:
            params["tool_choice"] = {theirs: ours for ours, theirs in CHOICES.items()}.get(choice.get("type", "auto"))
        if form := value_at(request, ("output_config", "format")) or request.get("output_format"):
            json_schema = {"name": "reply", "schema": form["schema"]}
            params["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return params | {"parallel_tool_calls": not choice.get("disable_parallel_tool_use")}

    def is_request(self, body: Body) -> bool:
        """It shares `messages` with Chat, so it is known by what only one of them has."""
        messages = body.get("messages")
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            return False
        if any(message.get("tool_calls") or message.get("role") == "tool" or NATIVE in message for message in messages):
            return False
        blocks = [block for each in messages if isinstance(each.get("content"), list) for block in each["content"]]
        tools = body["tools"] if isinstance(body.get("tools"), list) else []
        own_fields = {"input_schema", "tool_use_id", "input", "signature", "source"}
        return bool(body.get("system") or body.get("output_config")) or any(
            isinstance(each, dict) and own_fields & each.keys() for each in blocks + tools
        )

    def messages_in(self, request: Body) -> list[Message]:
        return messages_of(request["messages"], request.get("system"))

    def is_reply(self, body: Body) -> bool:
        return isinstance(body.get("content"), list) and (body.get("type") == "message" or "stop_reason" in body)

    def turn_in(self, response: Body) -> tuple[Message, str | None]:
        ended = response.get("stop_reason")
        return turn_of(response["content"]), ENDINGS.get(ended or "", ended)

    def stream(self, keep_text: bool) -> Stream:
        return _MessagesStream(keep_text)

    def thinking_as_in(self, asked: Body, request: Body) -> Body:
        """A caller who asks for no thinking may well take the reply's first block for its text."""
        is_expected = value_at(asked, ("thinking", "type")) in ("adaptive", "enabled")
        return request if is_expected else with_value(request, ("thinking",), asked.get("thinking"))

    def takes_updates(self, request: Body) -> bool:
        return True

    def update(self, effort: str) -> Item:
        return {"role": "system", "content": [], "output_config": {"effort": effort}}

    def update_places(self, request: Body) -> list[int]:
        """Before the user's message, unless that holds results, which must follow their calls."""
        messages = request["messages"]
        by_model = [*(message["role"] == "assistant" for message in messages), True]
        turns = [at for at in range(1, len(by_model)) if by_model[at] and not by_model[at - 1]]
        return [at - 1 if _is_plain_input(messages[at - 1]) else at for at in turns]


def _is_plain_input(message: Item) -> bool:
    blocks = message["content"] if isinstance(message["content"], list) else []
    return message["role"] == "user" and all(block["type"] != "tool_result" for block in blocks)


def _tool(tool: Tool) -> Tool:
    if "function" not in tool:
        return tool
    function = tool["function"]
    return without(function, "parameters") | {"input_schema": {"type": "object"} | (function.get("parameters") or {})}


def _choice(choice: str | Item | None, parallel: bool | None) -> Item:
    if not isinstance(choice, dict):
        choice = {"type": CHOICES[choice or "auto"]}
    elif "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    return choice | ({"disable_parallel_tool_use": True} if parallel is False and choice["type"] != "none" else {})


class _MessagesStream(Stream):
    """The anthropic package joins events only inside a call of its own, or through its private parts."""

    def __init__(self, keep_text: bool) -> None:
        super().__init__()
        self._keep_text = keep_text
        self._message: Body = {}
        self._blocks: dict[int, Item] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def on_event(self, data: bytes) -> None:
        if not self._keep_text and b'"content_block_delta"' in data:
            return
        event = decode(data) or {}
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self.answering |= event["content_block"]["type"] not in THINKING_BLOCKS
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":  # its counts are totals
                usage = (self._message.get("usage") or {}) | without(event.get("usage") or {})
                self._message |= event["delta"] | {"usage": usage}
            case "message_stop":
                self.whole = self._message | {"content": self._content()}
            case "error":
                self.whole = event | {"usage": self._message.get("usage")}

    def _add(self, index: int, delta: Item) -> None:
        if delta["type"] == "input_json_delta":
            self._pieces[index, "input"].append(delta["partial_json"])
        elif delta["type"] == "citations_delta":
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or []), delta["citation"]]
        elif field := PIECES.get(delta["type"]):
            self._pieces[index, field].append(delta[field])

    def _content(self) -> list[Item]:
        for (index, field), pieces in self._pieces.items():
            text = "".join(pieces)
            self._blocks[index][field] = (decode(text.encode(errors="replace")) or {}) if field == "input" else text
        return list(self._blocks.values())
