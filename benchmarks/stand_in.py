"""A model server for timing: it answers at once with the next step of a logged conversation.

A lower effort more often spoils a tool call, so that there is something to train on. That is all it simulates.
"""

import json
import random
import socket
from typing import Any

from aiohttp import web

Messages = list[dict[str, Any]]

SPOILED = {"low": 0.3, "medium": 0.1, "high": 0.0}
TOKENS = {"low": 40, "medium": 150, "high": 700}


def steps_of(messages: Messages) -> list[int]:
    return [at for at, message in enumerate(messages) if message["role"] == "assistant"]


def _key(messages: Messages) -> int:
    return hash(tuple(message.get("content") or "" for message in messages))


def serve(listener: socket.socket, conversations: list[Messages]) -> None:
    actions = {_key(each[:at]): each[at] for each in conversations for at in steps_of(each)}

    async def answer(request: web.Request) -> web.Response:
        body = await request.json()
        effort, action = body.get("reasoning_effort", "high"), actions.get(_key(body["messages"]))
        message = action or {"role": "assistant", "content": "NO"}  # to the judge
        luck = random.Random(str([body["messages"][-1], effort, body.get("seed")])).random()
        if message.get("tool_calls") and luck < SPOILED[effort]:
            [call, *_] = message["tool_calls"]
            spoiled = json.dumps(json.loads(call["function"]["arguments"]) | {"id": 0})
            message = message | {"tool_calls": [call | {"function": call["function"] | {"arguments": spoiled}}]}
        usage = {"prompt_tokens": (request.content_length or 0) // 4, "completion_tokens": TOKENS[effort]}
        return web.json_response(
            {"id": "1", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        )

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)
