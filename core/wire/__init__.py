"""What goes over the wire, with a module for each API. The client, the proxy and the log readers all come here."""

from dataclasses import replace

from effort_router.core.messages import Body
from effort_router.core.wire.anthropic import Messages
from effort_router.core.wire.api import Api, Reply
from effort_router.core.wire.chat import Chat
from effort_router.core.wire.responses import Responses
from effort_router.core.wire.usage import used_up_limit

# A body is taken for the first API that knows it, so Messages comes before Chat, which it resembles.
APIS: dict[str, Api] = {api.name: api for api in (Messages(), Chat(), Responses())}


def parse_reply(response: Body) -> Reply:
    """A reply of any API. Raises ValueError where the body holds no finished one."""
    for api in APIS.values():
        if api.is_reply(response):
            return api.read_reply(response)
    raise ValueError("the reply has no message")


def reply_to(request: Body, response: Body) -> Reply:
    """As `parse_reply`. llama.cpp's Responses calls every reply completed, so only the request shows a cut."""
    reply = parse_reply(response)
    if reply.ended == "completed" and used_up_limit(request, response):
        return replace(reply, truncated=True, ended="length")
    return reply
