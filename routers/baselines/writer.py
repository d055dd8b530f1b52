"""The model behind the baselines' text-writing roles, and what it is shown of a conversation."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol

import numpy as np

from effort_router.core.config.models import Endpoint, Level
from effort_router.core.errors import UserError
from effort_router.core.ledger import Usage, total
from effort_router.core.llm.client import ModelClient, Request
from effort_router.core.messages import Message, text_of, transcript
from effort_router.core.seeds import seed_of
from effort_router.core.wire.api import Reply

TOP_LOGPROBS = 20  # the most that OpenAI and vLLM give by default
OPTIONS = ["Yes", "No", *"0123456789"]  # all that any role chooses among


@dataclass(frozen=True)
class Prompt:
    """`speaker` is the level whose model should answer, if the writer has one for each."""

    text: str
    speaker: str | None = None


@dataclass(frozen=True)
class Text:
    text: str
    tokens: float
    entropy: float = 0.0  # nats a token


class Writer(Protocol):
    """Each call answers several prompts and gives their joint bill."""

    async def write(
        self, prompts: Sequence[Prompt], tokens: int, seed: int, entropy: bool = False
    ) -> tuple[list[Text], Usage]:
        """A reply of about `tokens` tokens at most to each prompt."""

    async def choose(
        self, prompts: Sequence[Prompt], options: Sequence[str], seed: int
    ) -> tuple[list[list[float]], Usage]:
        """For each prompt, the probability of each of some `OPTIONS`. All are 0 where the reply names none."""


class ServerWriter:
    """A Chat Completions server. Given `levels`, each level speaks for itself and the first for everyone else."""

    def __init__(self, client: ModelClient, endpoint: Endpoint, levels: Sequence[Level] = ()) -> None:
        self._client = client
        self._endpoint = endpoint
        self._levels = levels

    async def write(
        self, prompts: Sequence[Prompt], tokens: int, seed: int, entropy: bool = False
    ) -> tuple[list[Text], Usage]:
        # A server's limit counts reasoning too and would leave nothing, so only the prompt asks for brevity.
        params = {"logprobs": True, "top_logprobs": TOP_LOGPROBS} if entropy else {}
        replies, usage = await self._ask(prompts, seed, params)
        return [
            Text(
                text_of(reply.message).strip(),
                (reply.counts.output or 0) - (reply.counts.reasoning or 0),
                self._entropy(reply) if entropy and text_of(reply.message) else 0.0,
            )
            for reply in replies
        ], usage

    async def choose(
        self, prompts: Sequence[Prompt], options: Sequence[str], seed: int
    ) -> tuple[list[list[float]], Usage]:
        replies, usage = await self._ask(prompts, seed, {})
        named = [first_option(text_of(reply.message), options) for reply in replies]
        return [[float(option == name) for option in options] for name in named], usage

    async def _ask(self, prompts: Sequence[Prompt], seed: int, params: dict[str, Any]) -> tuple[list[Reply], Usage]:
        async def ask(index: int, prompt: Prompt) -> tuple[Reply, Usage]:
            level = next((x for x in self._levels if prompt.speaker in (x.name, None)), None)
            request = Request([{"role": "user", "content": prompt.text}], seed_of(seed, index), level, params=params)
            reply = await self._client.complete(request)
            return reply, self._endpoint.price_of(level).bill(reply.counts)

        answers = await asyncio.gather(*(ask(*each) for each in enumerate(prompts)))
        return [reply for reply, _ in answers], total(usage for _, usage in answers)

    def _entropy(self, reply: Reply) -> float:
        tokens = (reply.response["choices"][0].get("logprobs") or {}).get("content")
        if not tokens or not all(token.get("top_logprobs") for token in tokens):
            raise UserError(
                f"{self._endpoint.model} gave no log-probabilities, and SALE values a plan by their entropy. "
                "Set writer.server to a server that gives them, or writer.local to a model, or sale.entropy=false."
            )
        return fmean(top_entropy([each["logprob"] for each in token["top_logprobs"]]) for token in tokens)


def top_entropy(logprobs: Sequence[float]) -> float:
    """The entropy of the likeliest tokens, with all the others as one more. It is a lower bound."""
    chances = [math.exp(logprob) for logprob in logprobs]
    return -sum(chance * math.log(chance) for chance in (*chances, 1 - sum(chances)) if chance > 0)


def log_chances(chances: Sequence[float]) -> np.ndarray:
    """Finite even for a server's answer, whose chances are 0 and 1."""
    return np.log(np.maximum(chances, 1e-9))


def first_option(reply: str, options: Sequence[str]) -> str | None:
    by_word = {option.casefold(): option for option in options}
    answer = reply.rpartition("</think>")[2]
    return next((by_word[word] for word in re.findall(r"\w+", answer.casefold()) if word in by_word), None)


def clip(text: str, characters: int) -> str:
    """At most `characters` of `text`: its start and its end, with no half of a surrogate pair."""
    text = text.encode(errors="replace").decode()
    if len(text) <= characters:
        return text
    tail = characters // 3
    return text[: characters - tail - 1] + "…" + text[len(text) - tail :]


def glance(messages: list[Message], characters: int) -> str:
    """The task and the latest messages, in at most `characters` each. Instructions are left out."""
    after_task = next((index for index, x in enumerate(messages, start=1) if x["role"] == "user"), len(messages))
    latest: list[str] = []
    for message in reversed(messages[after_task:]):
        line = clip(transcript([message]), characters // 2)
        if sum(map(len, latest)) + len(line) > characters:
            break
        latest.insert(0, line)
    return "\n".join([clip(transcript(messages[:after_task]), characters), *latest])
