"""The router's network on a vLLM-style completions server: token ids in, the reserved tokens' logits out."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any

import aiohttp
import numpy as np
from cachetools import LRUCache

from effort_router.core.errors import Crash, UserError
from effort_router.core.llm.connections import KEEP_ALIVE_SECONDS
from effort_router.core.messages import Body
from effort_router.routers.engine.reader import Draw, Reading
from effort_router.routers.learned.encoder import Ids

# vLLM would fill these in from the checkpoint's generation_config.json, which for Qwen3 cuts the distribution short.
PLAIN_SAMPLING = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
WRITERS = 4096


class RemoteReader:
    """Has the interface of `Reader`. The server batches, and finds prefixes in its own cache.

    It gives log-probabilities: the logits, all less one unknown constant. The token `zero`, whose logit is always 0,
    shows what that constant is.
    """

    def __init__(
        self,
        url: str,
        token_ids: Sequence[int],
        vocabulary: int,
        *,
        zero: int,
        model: str | None = None,
        key: str | None = None,
        write_ahead: int = 64,
        timeout: float = 600,
    ) -> None:
        """`url` ends in /v1. A draw has the server write `write_ahead` tokens, which the next draws use up."""
        self._url = url.rstrip("/")
        self._token_ids = [*token_ids, zero]
        self._common = {"logprobs": 1, "logprob_token_ids": self._token_ids, **({"model": model} if model else {})}
        self._never_written = dict.fromkeys(map(str, range(min(self._token_ids), vocabulary)), -100)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._write_ahead = write_ahead
        self._timeout = aiohttp.ClientTimeout(timeout)
        self._written: LRUCache[tuple[object, Ids, float], list[Reading]] = LRUCache(WRITERS)
        self._clients: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}

    async def read(self, owner: object, ids: Ids, draw: Draw | None = None) -> Reading:
        """The level logits after `ids`, and with `draw` the next token. The draw's quantile seeds the server."""
        if draw is None:
            [reading] = await self._readings(ids, max_tokens=1, temperature=0)
            return Reading(reading.logits, None, reading.seconds)
        reading, *later = self._written.pop((owner, ids, draw.temperature), None) or await self._readings(
            ids,
            max_tokens=self._write_ahead,
            temperature=draw.temperature,
            seed=int(draw.quantile * 2**53),
            logit_bias=self._never_written,
            **PLAIN_SAMPLING,
        )
        assert reading.token is not None
        if later:
            self._written[owner, (*ids, reading.token), draw.temperature] = later
        return reading

    async def check(self, ids: Ids, names: Sequence[str]) -> None:
        """Refuses a server whose reserved tokens are not called `names`."""
        _, [values] = await self._complete(ids, max_tokens=1, temperature=0, return_tokens_as_token_ids=False)
        if not set(names) <= set(values):
            raise UserError(
                f"{self._url} does not know the router's reserved tokens: it must serve the router's checkpoint, "
                "and take `logprob_token_ids`, as vLLM does"
            )

    async def _readings(self, ids: Ids, **sampling: Any) -> list[Reading]:
        start = time.perf_counter()
        tokens, values = await self._complete(ids, return_tokens_as_token_ids=True, **sampling)
        seconds = (time.perf_counter() - start) / len(tokens)
        try:
            logits = np.array([[each[f"token_id:{token}"] for token in self._token_ids] for each in values], float)
        except KeyError:
            raise UserError(f"{self._url} ignores `logprob_token_ids`; it needs a newer vLLM") from None
        if not np.isfinite(logits).all():
            raise Crash(f"{self._url} gave a logit that is not a number")
        logits = logits[:, :-1] - logits[:, -1:]
        return [
            Reading(row, int(token.removeprefix("token_id:")), seconds)
            for row, token in zip(logits, tokens, strict=True)
        ]

    async def _complete(self, ids: Ids, **sampling: Any) -> tuple[list[str], list[dict[str, float]]]:
        """The tokens written, and at each the values of that token and of the reserved ones."""
        body: Body = {"prompt": ids, **self._common, **sampling}
        try:
            async with self._client().post(f"{self._url}/completions", json=body, allow_redirects=False) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Crash(f"the router's server {self._url} did not answer ({type(error).__name__})") from None
        # An error's body is left out: it may repeat the prompt, which is the user's conversation.
        if response.status != 200:
            kind = Crash if response.status >= 500 or response.status == 429 else UserError
            raise kind(f"the router's server {self._url} answered {response.status} {response.reason}; see its log")
        try:
            logprobs = json.loads(content)["choices"][0]["logprobs"]
            return logprobs["tokens"], logprobs["top_logprobs"]
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self._url} gave no log-probabilities; is it a vLLM server?") from None

    def _client(self) -> aiohttp.ClientSession:
        """Connections belong to one event loop, and close when its tasks are cancelled at its end."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS)
            client = aiohttp.ClientSession(connector=connector, headers=self._headers, timeout=self._timeout)
            self._clients[loop] = client, loop.create_task(self._close_at_end(client))
        return self._clients[loop][0]

    async def _close_at_end(self, client: aiohttp.ClientSession) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            del self._clients[asyncio.get_running_loop()]
            await client.close()
