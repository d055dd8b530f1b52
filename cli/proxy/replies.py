"""Following a reply as it passes, to learn its id, its usage and what it said."""

from typing import Any

from effort_router.cli.proxy.bodies import decode
from effort_router.cli.proxy.levels import Api
from effort_router.core.client import Body

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Some servers send these again with every piece.
REPEATED = ("role", "id", "type", "name", "format")


class Stream:
    """Reads server-sent events. Once the last has come, `whole` is the reply as if it had not been streamed."""

    def __init__(self, api: Api, keep_text: bool) -> None:
        self.whole: Body | None = None
        self._api = api
        self._keep_text = keep_text
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._chat: Body = {}
        self._choices: dict[int, Body] = {}

    def feed(self, chunk: bytes) -> None:
        self._partial += chunk
        if b"\n" not in chunk:
            return
        *lines, self._partial = self._partial.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(bytes(line[5:]).strip())
            elif self._data and not line.strip():
                data, self._data = b"\n".join(self._data), []
                (self._chat_event if self._api == "chat" else self._responses_event)(data)

    def end(self) -> None:
        """The upstream has closed the stream in good order, which for some servers replaces `[DONE]`."""
        self.feed(b"\n\n")
        if self._chat and self.whole is None:
            self._chat_event(b"[DONE]")

    def _responses_event(self, data: bytes) -> None:
        event = decode(data) if any(name.encode() in data for name in LAST_EVENTS) else None
        if event and event.get("type") in LAST_EVENTS and isinstance(event.get("response"), dict):
            self.whole = event["response"]

    def _chat_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            choices = [_choice(self._choices[index]) for index in sorted(self._choices)]
            self.whole = {**self._chat, "object": "chat.completion", "choices": choices}
        elif self._keep_text or not self._chat.get("id") or b'"prompt_tokens"' in data or b'"error"' in data:
            event = decode(data) or {}
            self._chat |= {key: value for key, value in event.items() if value is not None}
            for piece in event.get("choices") or [] if self._keep_text else []:
                choice = self._choices.setdefault(piece.get("index", 0), {"finish_reason": None})
                _add(choice, {key: value for key, value in piece.items() if not key.endswith("_reason")})
                choice["finish_reason"] = piece.get("finish_reason") or choice["finish_reason"]


def _add(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Text is appended, and an item of a list continues the earlier one with the same `index`."""
    for key, value in piece.items():
        before = whole.get(key)
        if isinstance(value, str) and isinstance(before, str):
            whole[key] = before if key in REPEATED and value == before else before + value
        elif isinstance(value, dict):
            _add(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            for item in value:
                items = whole.setdefault(key, [])
                numbered = isinstance(item, dict) and "index" in item
                if numbered and (begun := [each for each in items if each.get("index") == item["index"]]):
                    _add(begun[0], item)
                else:
                    items.append(item)
        elif value is not None:
            whole[key] = value


def _choice(streamed: Body) -> Body:
    message = {"role": "assistant", "content": None, **streamed.get("delta", {})}
    for call in message.get("tool_calls", []):
        call.pop("index", None)
    return {**{key: value for key, value in streamed.items() if key != "delta"}, "message": message}
