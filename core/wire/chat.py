"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from collections import Counter
from typing import Any

from effort_router.core.messages import Body, Message, Tool
from effort_router.core.wire.api import OWN_KEYS, Api
from effort_router.core.wire.bodies import decode
from effort_router.core.wire.events import Stream
from effort_router.core.wire.params import value_at, with_value

# Some servers send these again with every piece.
REPEATED = ("role", "id", "name", "format")
SHAPING = ("tool_choice", "parallel_tool_calls", "response_format", "verbosity")
# Most events of a stream need not be parsed. Text inside a JSON string has its quotes escaped, so it matches neither.
ANSWER = re.compile(rb'"(content|refusal)":\s*"[^"]|"tool_calls":\s*\[\s*\{|"function_call":\s*\{')
FINISH = re.compile(rb'"finish_reason":\s*"(\w+)"')


class Chat(Api):
    name, title, path = "chat", "OpenAI chat", "/chat/completions"
    gives_logprobs = True

    def request(self, messages: list[Message], tools: list[Tool], seed: int, model: str) -> Body:
        plain = [{key: value for key, value in message.items() if key not in OWN_KEYS} for message in messages]
        return {"messages": plain, "seed": seed} | ({"tools": tools} if tools else {})

    def takes_tool(self, tool: Tool) -> bool:
        return tool["type"] in ("function", "custom")

    def shaping(self, request: Body) -> Body:
        return {key: request.get(key) for key in SHAPING}

    def is_request(self, body: Body) -> bool:
        return "messages" in body

    def messages_in(self, request: Body) -> list[Message]:
        return request["messages"]

    def is_reply(self, body: Body) -> bool:
        return "choices" in body

    def turn_in(self, response: Body) -> tuple[Message, str | None]:
        choice = response["choices"][0]
        ended = choice.get("finish_reason")
        return choice.get("message", {}) if ended == "content_filter" else choice["message"], ended

    def stream(self, keep_text: bool) -> Stream:
        return _ChatStream(_Choices() if keep_text else None)

    def asking_for_usage(self, request: Body) -> Body | None:
        place = ("stream_options", "include_usage")
        return with_value(request, place, True) if request.get("stream") and not value_at(request, place) else None


class _Choices:
    """The openai package joins the deltas. It expects OpenAI's own, so other servers' are made like those first."""

    def __init__(self) -> None:
        from openai.lib.streaming.chat import ChatCompletionStreamState

        self._state: Any = ChatCompletionStreamState()
        self._begun = False
        self._sent: set[tuple[Any, ...]] = set()
        self._unnumbered: Counter[tuple[Any, ...]] = Counter()

    def add(self, pieces: list[Body]) -> None:
        from openai.types.chat import ChatCompletionChunk

        choices: Any = [self._tidied({"index": 0, "delta": {}} | piece, ()) for piece in pieces]
        self._state.handle_chunk(ChatCompletionChunk.construct(object="chat.completion.chunk", choices=choices))
        self._begun = True

    def _tidied(self, piece: Body, above: tuple[Any, ...]) -> Body:
        """Without what was sent before, and with an `index` on each object of a list."""
        tidied = {}
        for key, value in piece.items():
            place = (*above, piece.get("index"), key)
            if key in REPEATED and isinstance(value, str):
                if (place, value) in self._sent:
                    continue
                self._sent.add((place, value))
            elif isinstance(value, dict) and key != "logprobs":
                value = self._tidied(value, place)
            elif isinstance(value, list):
                value = [self._numbered(item, place) if isinstance(item, dict) else item for item in value]
            tidied[key] = value
        return tidied

    def _numbered(self, item: Body, place: tuple[Any, ...]) -> Body:
        if "index" not in item:
            item = item | {"index": self._unnumbered[place]}
            self._unnumbered[place] += 1
        return self._tidied(item, place)

    def whole(self) -> list[Body]:
        if not self._begun:
            return []
        snapshot = self._state.current_completion_snapshot.to_dict(exclude_none=True, warnings=False)
        for choice in snapshot["choices"]:
            choice.setdefault("finish_reason", None)
            choice["message"] = {"role": "assistant", "content": None} | choice["message"]
            for call in choice["message"].get("tool_calls", []):
                del call["index"]
        return snapshot["choices"]


class _ChatStream(Stream):
    def __init__(self, choices: _Choices | None) -> None:
        super().__init__()
        self._choices = choices
        self._head: Body = {}  # the id, the usage and the like
        self._finish: str | None = None

    def on_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            unread: list[Body] = [{"message": {}, "finish_reason": self._finish}]
            choices = self._choices.whole() if self._choices else unread
            self.whole = {**self._head, "object": "chat.completion", "choices": choices}
            return
        self.answering = self.answering or bool(ANSWER.search(data))
        if finish := FINISH.search(data):
            self._finish = finish[1].decode()
        adds_to_head = not self._head.get("id") or b'"prompt_tokens"' in data or b'"error"' in data
        if self._choices or adds_to_head:
            event = decode(data) or {}
            self._head |= {key: value for key, value in event.items() if value is not None}
            if self._choices and event.get("choices"):
                self._choices.add(event["choices"])

    def only_usage(self, data: bytes) -> bool:
        """OpenAI's such event has no choices, and some gateways' an empty one."""
        event = (decode(data) or {}) if b'"prompt_tokens"' in data else {}
        choices = event.get("choices") or []
        says_more = any(each.get("finish_reason") or any((each.get("delta") or {}).values()) for each in choices)
        return bool(event.get("usage")) and not says_more and not event.get("error")

    def end(self) -> bytes:
        """Some servers send no `[DONE]`. With no finish reason either, the stream has broken off."""
        rest = super().end()
        if self.whole is None and (self._finish or self._head.get("error")):
            self.on_event(b"[DONE]")
        return rest
