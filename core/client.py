"""The model client: Chat Completions requests out, replies with their counts back."""

import json
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

from effort_router.core.config.models import Endpoint, Level
from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts
from effort_router.core.messages import Message, Tool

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
    level = request.level
    return {
        "model": (level and level.model) or endpoint.model,
        "messages": request.messages,
        **({"tools": request.tools} if request.tools else {}),
        "seed": request.seed,
        "max_completion_tokens": endpoint.max_output_tokens,
        **endpoint.params,
        **(level.params if level else {}),
        **request.params,
    }


def parse_reply(response: Body) -> Reply:
    try:
        choice = response["choices"][0]
        sent = choice["message"]
    except (KeyError, IndexError, TypeError):
        raise UserError("the model server's reply has no message; is it a Chat Completions server?") from None
    message = {"role": "assistant", "content": sent.get("content")}
    # Reasoning goes back with the history: without it gpt-oss starts over after each tool call.
    message |= {key: sent[key] for key in ("tool_calls", "reasoning", "reasoning_content") if sent.get(key)}
    if "tool_calls" not in message:
        message["content"] = message["content"] or ""
    usage = response.get("usage") or {}
    counts = Counts(
        input=usage.get("prompt_tokens"),
        cached=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        output=usage.get("completion_tokens"),
        reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        seconds=response.get("seconds"),
    )
    return Reply(message, counts, truncated=choice.get("finish_reason") == "length", response=response)


class ChatClient:
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint = endpoint
        self._transport = transport

    async def complete(self, request: Request) -> Reply:
        return parse_reply(await self._transport(request_body(self._endpoint, request)))


class HttpTransport:
    """Sends a request through the `openai` package, which retries, and adds the `seconds` that it took."""

    def __init__(self, endpoint: Endpoint) -> None:
        import openai

        self._url = endpoint.base_url or "https://api.openai.com/v1"
        # OpenAI's key goes to no other host unless the config names it.
        is_openai = urlsplit(self._url).hostname == "api.openai.com"
        variable = endpoint.api_key_env or ("OPENAI_API_KEY" if is_openai else None)
        self._key = os.environ.get(variable) if variable else None
        if variable and not self._key:
            raise UserError(f"{self._url} needs a key in the environment variable {variable}, which is not set")
        self._client = openai.AsyncOpenAI(
            base_url=self._url, api_key=self._key or "none", timeout=endpoint.timeout, max_retries=endpoint.retries
        )

    async def __call__(self, body: Body) -> Body:
        import openai

        start = time.perf_counter()
        try:
            raw = await self._client.chat.completions.with_raw_response.create(
                model=body["model"], messages=body["messages"], extra_body=body
            )
            return {**json.loads(raw.content), "seconds": time.perf_counter() - start}
        except (openai.APIError, ValueError, TypeError) as error:
            reason = str(error).replace(self._key, "[key]") if self._key else str(error)
            raise UserError(
                f"{self._url} failed for {body['model']}: {reason:.500} Finished calls are saved; "
                "run the same command to go on."
            ) from None

    async def close(self) -> None:
        await self._client.close()
