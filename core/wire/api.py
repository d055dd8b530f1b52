"""What a model API must be able to do. Everything outside this folder works in OpenAI's chat form."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from effort_router.core.ledger import Counts
from effort_router.core.messages import Body, Message, Tool
from effort_router.core.wire.events import Stream
from effort_router.core.wire.harmony import without_markers
from effort_router.core.wire.usage import counts_of

REASONING = "reasoning_items"  # where an assistant message keeps the items that must go back with it
# Reasoning goes back with the history: without it gpt-oss starts over after each tool call.
SENT_BACK = ("tool_calls", "reasoning", "reasoning_content", REASONING)


@dataclass(frozen=True)
class Reply:
    message: Message
    counts: Counts
    truncated: bool = False
    response: Body = field(default_factory=dict, repr=False)  # as the server sent it


class Api(ABC):
    name: ClassVar[str]  # in the config and in the proxy's log
    title: ClassVar[str]
    path: ClassVar[str]  # below the base URL
    gives_logprobs: ClassVar[bool] = False

    @abstractmethod
    def request(self, messages: list[Message], tools: list[Tool], seed: int) -> Body:
        """A request with no model and no parameters."""

    def named(self, params: Body) -> Body:
        """Chat's request parameters under the names that this API gives them."""
        return params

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
        """A reader of one streamed reply. Without `keep_text` it may skip all but the id and the usage."""

    def read_reply(self, response: Body) -> Reply:
        try:
            sent, ended = self.turn_in(response)
            message = {"role": "assistant", "content": sent.get("content")}
            message |= {key: sent[key] for key in SENT_BACK if sent.get(key)}
            message, counts = without_markers(message), counts_of(response)
        except (LookupError, TypeError, AttributeError):
            raise ValueError("the reply has no message") from None
        if ended in ("error", "abort", "failed", "cancelled"):
            raise ValueError(f"the reply ended as {ended}")
        if "tool_calls" not in message:
            message["content"] = message["content"] or sent.get("refusal") or ""
        return Reply(message, counts, ended == "length", response)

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
