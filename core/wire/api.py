"""What a model API must be able to do. Everything outside this folder works in OpenAI's chat form.

A message in that form has a few more keys, for what the form cannot say and a later request must send back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from effort_router.core.ledger import Counts
from effort_router.core.messages import Body, Message, Tool, text_of
from effort_router.core.wire.events import Stream
from effort_router.core.wire.harmony import without_markers
from effort_router.core.wire.usage import counts_of

Item = dict[str, Any]  # an entry of a conversation, or a part of one, in an API's own form

REASONING = "reasoning_items"  # of Responses
THINKING = "thinking_items"  # Anthropic's blocks
NATIVE = "native"  # {"api": its name, "items": [...]}: the whole message, where chat form would lose something
UPDATE = "effort_update"  # the effort that this message sets for the rest of the conversation
OWN_KEYS = (REASONING, THINKING, NATIVE, UPDATE)
# Reasoning goes back with the history: without it gpt-oss starts over after each tool call, and others refuse.
SENT_BACK = (
    *("reasoning", "reasoning_content"),
    *("reasoning_details", "thinking_blocks", "extra_content"),  # OpenRouter, LiteLLM and Gemini
    *(REASONING, THINKING, NATIVE),
)
LOST = {"content_filter": "a content filter stopped the reply", "pause_turn": "the server paused the reply"}


@dataclass(frozen=True)
class Reply:
    message: Message
    counts: Counts
    truncated: bool = False
    response: Body = field(default_factory=dict, repr=False)  # as the server sent it
    ended: str | None = None  # in Chat's words, if the server said

    @property
    def lost(self) -> str | None:
        """Why this reply, though it is billed, says nothing about the model."""
        return LOST.get(self.ended or "")


class Api(ABC):
    name: ClassVar[str]  # in the config and in the proxy's log
    title: ClassVar[str]
    path: ClassVar[str]  # below the base URL
    gives_logprobs: ClassVar[bool] = False

    def key_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def headers(self, request: Body) -> dict[str, str]:
        """Those that this request needs besides its key."""
        return {}

    def error(self, message: str) -> Body:
        return {"error": {"message": message, "type": "proxy_error", "param": None, "code": None}}

    @abstractmethod
    def request(self, messages: list[Message], tools: list[Tool], seed: int, model: str) -> Body:
        """A request with no parameters."""

    @abstractmethod
    def takes_tool(self, tool: Tool) -> bool: ...

    def named(self, params: Body) -> Body:
        """Chat's request parameters under the names that this API gives them."""
        return params

    @abstractmethod
    def shaping(self, request: Body) -> Body:
        """The parameters that shape the reply, under Chat's names, such as `tool_choice` and `response_format`."""

    @abstractmethod
    def is_request(self, body: Body) -> bool: ...

    @abstractmethod
    def messages_in(self, request: Body) -> list[Message]:
        """All that the request itself holds of its conversation."""

    @abstractmethod
    def is_reply(self, body: Body) -> bool: ...

    @abstractmethod
    def turn_in(self, response: Body) -> tuple[Message, str | None]:
        """What the model said, and how it ended, in Chat's words: `length` if it was cut off."""

    @abstractmethod
    def stream(self, keep_text: bool) -> Stream:
        """A reader of one streamed reply. Without `keep_text` it may skip what was said."""

    def thinking_as_in(self, asked: Body, request: Body) -> Body:
        """`request`, without thinking that its effort has turned on and that the caller would not expect to see."""
        return request

    def asking_for_usage(self, request: Body) -> Body | None:
        """The request with usage asked for, if its reply would have none."""
        return None

    def read_reply(self, response: Body) -> Reply:
        try:
            sent, ended = self.turn_in(response)
            message = {"role": "assistant", "content": sent.get("content")}
            message |= {key: sent[key] for key in ("tool_calls", *SENT_BACK) if sent.get(key)}
            message, counts = without_markers(message), counts_of(response)
        except (LookupError, TypeError, AttributeError):
            raise ValueError("the reply has no message") from None
        if ended in ("error", "abort", "failed", "cancelled"):
            raise ValueError(f"the reply ended as {ended}")
        if "tool_calls" not in message:
            message["content"] = message["content"] or sent.get("refusal") or ""
        return Reply(message, counts, ended == "length", response, ended)

    # Only an API that can change effort inside a conversation needs these. See updates.py.

    conversation_key: ClassVar[str] = "messages"
    updates_in_tool_loop: ClassVar[bool] = False
    update_headers: ClassVar[dict[str, str]] = {}  # each is an entry of a list with commas

    def takes_updates(self, request: Body) -> bool:
        return False

    def update(self, effort: str) -> Item:
        raise NotImplementedError

    def update_places(self, request: Body) -> list[int]:
        """Where in the conversation an update goes for each of the model's turns, the coming one last."""
        raise NotImplementedError

    # Only an API whose server can keep a conversation needs the rest.

    def continues(self, request: Body) -> str | None:
        """The id of the stored response whose conversation this request extends."""
        return None

    def names_stored_items(self, request: Body) -> bool:
        """Whether part of the conversation is on the server, other than through `continues`."""
        return False

    def stored(self, request: Body, response: Body) -> list[Message] | None:
        """What the server has added to its copy of the conversation, if it keeps one."""
        return None


def keeping(message: Message, api: str, items: list[Item], rebuilt: list[Item]) -> Message:
    """`message`, with the items that it was read from, unless they can be rebuilt from it."""
    return message if items == rebuilt else message | {NATIVE: {"api": api, "items": items}}


def kept(message: Message, api: str) -> list[Item] | None:
    native = message.get(NATIVE)
    return native["items"] if native and native["api"] == api else None


def chat_content(content: str | list[Item] | None, chat_part: Callable[[Item], Item]) -> str | list[Item]:
    """One string where every part is text."""
    if not isinstance(content, list):
        return content or ""
    parts = [chat_part(part) for part in content]
    return text_of({"content": parts}) if all(part["type"] == "text" for part in parts) else parts


def without(item: Item, *keys: str) -> Item:
    """A copy with neither these keys nor nulls."""
    return {key: value for key, value in item.items() if key not in keys and value is not None}
