"""The model client: requests in chat form out, in the endpoint's API, and replies with their counts back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from effort_router.core.config.models import Endpoint, Level
from effort_router.core.errors import UserError
from effort_router.core.messages import Body, Message, Tool
from effort_router.core.wire import parse_reply
from effort_router.core.wire.api import Reply
from effort_router.core.wire.levels import effort_of
from effort_router.core.wire.params import with_params
from effort_router.core.wire.updates import NOT_WITH_TOOLS, with_updates

Transport = Callable[[Body], Awaitable[Body]]


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    seed: int
    level: Level | None = None
    tools: list[Tool] = field(default_factory=list)
    params: Body = field(default_factory=dict)
    earlier: Sequence[Level] = ()  # the levels of the model's latest turns, where this one may be set by an update
    is_draft: bool = False  # a table of outcomes then answers with one real sample, not with the level's mean


class ModelClient(Protocol):
    async def complete(self, request: Request) -> Reply: ...


def request_body(endpoint: Endpoint, request: Request) -> Body:
    level = request.level
    model = (level and level.model) or endpoint.model
    body = endpoint.speaks.request(request.messages, request.tools, request.seed, model)
    defaults = {"model": model, "max_completion_tokens": endpoint.max_output_tokens}
    for params in (defaults, endpoint.params, level.params if level else {}, request.params):
        body = with_params(body, endpoint.speaks.named(params))
    if level and request.earlier:
        if request.tools and not endpoint.speaks.updates_in_tool_loop:
            raise UserError(f"{NOT_WITH_TOOLS}, and these tasks have tools; set backbone.effort_updates=false")
        efforts = [effort_of(each.params) or "" for each in (*request.earlier, level)]
        body = with_updates(endpoint.speaks, body, efforts)
    return body


class ChatClient:
    """A client for a model in this process, which costs nothing and cannot fail on the way."""

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint = endpoint
        self._transport = transport

    async def complete(self, request: Request) -> Reply:
        return parse_reply(await self._transport(request_body(self._endpoint, request)))
