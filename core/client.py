"""The model client: requests in chat form out, by Chat Completions or Responses, and replies with their counts back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from effort_router.core.config.models import Endpoint, Level
from effort_router.core.harmony import without_markers
from effort_router.core.ledger import Counts
from effort_router.core.messages import Message, Tool
from effort_router.core.responses import REASONING, flat_tool, items_of, messages_of

Body = dict[str, Any]
Transport = Callable[[Body], Awaitable[Body]]


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    seed: int
    level: Level | None = None
    tools: list[Tool] = field(default_factory=list)
    params: Body = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    message: Message
    counts: Counts
    truncated: bool = False
    response: Body = field(default_factory=dict, repr=False)  # as the server sent it


class ModelClient(Protocol):
    async def complete(self, request: Request) -> Reply: ...


def request_body(endpoint: Endpoint, request: Request) -> Body:
    """A parameter that is set to null is not sent."""
    level = request.level
    params = {
        "model": (level and level.model) or endpoint.model,
        "max_completion_tokens": endpoint.max_output_tokens,
        **endpoint.params,
        **(level.params if level else {}),
        **request.params,
    }
    if endpoint.speaks == "responses":
        body = {
            "input": items_of(request.messages),
            "tools": [flat_tool(tool) for tool in request.tools] or None,
            "store": False,
            "include": ["reasoning.encrypted_content"],  # with nothing stored, this is how reasoning goes back
            **for_responses(params),
        }
    else:
        messages = [{k: v for k, v in x.items() if k != REASONING} if REASONING in x else x for x in request.messages]
        body = {"messages": messages, "tools": request.tools or None, "seed": request.seed, **params}
    return {key: value for key, value in body.items() if value is not None}


def for_responses(params: Body) -> Body:
    """Chat's request parameters under the names that Responses gives them."""
    renamed = dict(params)
    if effort := renamed.pop("reasoning_effort", None):
        renamed["reasoning"] = {**(renamed.get("reasoning") or {}), "effort": effort}
    if limit := renamed.pop("max_completion_tokens", None):
        renamed.setdefault("max_output_tokens", limit)
    return renamed


def counts_of(response: Body) -> Counts:
    """The usage of a reply of either API."""
    usage = response.get("usage") or {}
    read, written = (
        ("prompt", "completion") if "prompt_tokens" in usage or "completion_tokens" in usage else ("input", "output")
    )
    details = usage.get(f"{written}_tokens_details") or {}
    return Counts(
        input=usage.get(f"{read}_tokens"),
        cached=(usage.get(f"{read}_tokens_details") or {}).get("cached_tokens"),
        output=usage.get(f"{written}_tokens"),
        reasoning=details.get("reasoning_tokens", usage.get("reasoning_tokens")),
        seconds=response.get("seconds"),
    )


def parse_reply(response: Body) -> Reply:
    """Raises ValueError where the body holds no finished reply."""
    try:
        sent, ended = _responses_turn(response) if "choices" not in response else _chat_turn(response)
        message = {"role": "assistant", "content": sent.get("content")}
        # Reasoning goes back with the history: without it gpt-oss starts over after each tool call.
        message |= {
            key: sent[key] for key in ("tool_calls", "reasoning", "reasoning_content", REASONING) if sent.get(key)
        }
        message, counts = without_markers(message), counts_of(response)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the reply has no message") from None
    if ended in ("error", "abort", "failed", "cancelled"):
        raise ValueError(f"the reply ended as {ended}")
    if "tool_calls" not in message:
        message["content"] = message["content"] or sent.get("refusal") or ""
    return Reply(message, counts, ended in ("length", "max_output_tokens"), response)


def _chat_turn(response: Body) -> tuple[Message, str | None]:
    choice = response["choices"][0]
    return choice["message"], choice.get("finish_reason")


def _responses_turn(response: Body) -> tuple[Message, str | None]:
    ended = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    turns = messages_of(response["output"])
    return turns[-1] if turns else {}, "length" if ended == "incomplete" else ended


class ChatClient:
    """A client for a model in this process, which costs nothing and cannot fail on the way."""

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint = endpoint
        self._transport = transport

    async def complete(self, request: Request) -> Reply:
        return parse_reply(await self._transport(request_body(self._endpoint, request)))
