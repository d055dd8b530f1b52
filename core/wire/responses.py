"""OpenAI's Responses API."""

import re

from effort_router.core.messages import Body, Message, Tool
from effort_router.core.wire.api import Api, Item, without
from effort_router.core.wire.bodies import decode
from effort_router.core.wire.events import Stream
from effort_router.core.wire.items import API, is_the_models, items_of, kind_of, messages_of
from effort_router.core.wire.tools import flat, is_anthropics, nested

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
LAST_EVENT = re.compile(b"|".join(name.encode() for name in (*LAST_EVENTS, '"error"')))
NO_REASONING = re.compile(r"gpt-[34]|.*-chat-latest")


class Responses(Api):
    name, title, path = API, "OpenAI Responses", "/responses"
    conversation_key, updates_in_tool_loop = "input", True

    def request(self, messages: list[Message], tools: list[Tool], seed: int, model: str) -> Body:
        body: Body = {"input": items_of(messages), "store": False}
        if tools:  # Responses would make a schema strict unless told not to, and Chat would not
            body["tools"] = [({"strict": False} if "function" in tool else {}) | flat(tool) for tool in tools]
        if not NO_REASONING.match(model):  # with nothing stored, this is how reasoning goes back
            body["include"] = ["reasoning.encrypted_content"]
        return body

    def takes_tool(self, tool: Tool) -> bool:
        return not is_anthropics(tool)

    def named(self, params: Body) -> Body:
        renamed = dict(params)
        if "reasoning_effort" in renamed:
            renamed["reasoning"] = {**(renamed.get("reasoning") or {}), "effort": renamed.pop("reasoning_effort")}
        if "max_completion_tokens" in renamed:
            renamed.setdefault("max_output_tokens", renamed.pop("max_completion_tokens"))
        if "response_format" in renamed:
            renamed["text"] = {**(renamed.get("text") or {}), "format": flat(renamed.pop("response_format"))}
        if "verbosity" in renamed:
            renamed["text"] = {**(renamed.get("text") or {}), "verbosity": renamed.pop("verbosity")}
        if "tool_choice" in renamed:
            renamed["tool_choice"] = flat(renamed["tool_choice"])
        return renamed

    def shaping(self, request: Body) -> Body:
        text = request.get("text") or {}
        return {
            "tool_choice": nested(request.get("tool_choice")),
            "parallel_tool_calls": request.get("parallel_tool_calls"),
            "response_format": nested(text.get("format")),
            "verbosity": text.get("verbosity"),
        }

    def is_request(self, body: Body) -> bool:
        return "input" in body

    def messages_in(self, request: Body) -> list[Message]:
        return messages_of(request.get("input") or [], request.get("instructions"))

    def is_reply(self, body: Body) -> bool:
        return "output" in body

    def turn_in(self, response: Body) -> tuple[Message, str | None]:
        status, reason = response.get("status"), (response.get("incomplete_details") or {}).get("reason")
        turns = [message for message in messages_of(response["output"]) if message["role"] == "assistant"]
        if reason or status == "incomplete":
            status = reason if reason == "content_filter" else "length"
        return turns[-1] if turns else {}, "failed" if status in ("queued", "in_progress") else status

    def stream(self, keep_text: bool) -> Stream:
        return _ResponsesStream()

    def takes_updates(self, request: Body) -> bool:
        return request.get("truncation") != "auto" and not request.get("context_management")

    def update(self, effort: str) -> Item:
        return {"type": "configuration_update", "reasoning": {"effort": effort}}

    def update_places(self, request: Body) -> list[int]:
        items = request["input"]
        by_model = [*map(is_the_models, items), True]
        turns = [at for at in range(1, len(by_model)) if by_model[at] and not by_model[at - 1]]
        return [at - 1 if items[at - 1].get("role") == "user" else at for at in turns]

    def continues(self, request: Body) -> str | None:
        return request.get("previous_response_id") or None

    def names_stored_items(self, request: Body) -> bool:
        items = request.get("input")
        refers = isinstance(items, list) and any(kind_of(item) == "item_reference" for item in items)
        return refers or bool(request.get("conversation"))

    def stored(self, request: Body, response: Body) -> list[Message] | None:
        if request.get("store") is False or response.get("status") in ("queued", "in_progress"):
            return None
        return messages_of(request.get("input") or []) + messages_of(response["output"])


class _ResponsesStream(Stream):
    """The last event holds the whole reply."""

    def on_event(self, data: bytes) -> None:
        if not self.answering and b"response.output_item." in data:
            item = (decode(data) or {}).get("item")
            self.answering = item is not None and item["type"] != "reasoning"
        event = (decode(data) or {}) if LAST_EVENT.search(data) else {}
        if event.get("type") in LAST_EVENTS and isinstance(event.get("response"), dict):
            self.whole = event["response"]
        elif event.get("type") == "error":
            self.whole = {"error": event.get("error") or without(event, "type")}
