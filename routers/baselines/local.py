"""A transformers model in this process as the baselines' writer.

The router's own reader runs it, so prompts that wait together share a batch, and a prefix is read only once.
"""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from statistics import fmean
from typing import TypeVar

from cachetools import LRUCache
from scipy.special import softmax

from effort_router.core.config.evaluation import WriterConfig
from effort_router.core.ledger import Counts, Usage
from effort_router.core.llm.prices import router_price
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.writer import OPTIONS, Prompt, Text
from effort_router.routers.engine.hardware import best_device, has_native_bfloat16
from effort_router.routers.engine.kv_cache import Room
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.reader import Draw, Reader
from effort_router.routers.learned.encoder import Encoder, Ids, common_prefix
from effort_router.routers.learned.weights import load_model

T = TypeVar("T")

PLACE = "<<prompt>>"
ROLE_TOKENS = 600  # of room for what a role says around the view, and for the reply
SEQUENCES = 96
# Half of the memory is set aside, and is taken only as far as prompts fill their room.
CACHE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
REMEMBERED_REPLIES = 10_000  # a curve's points ask for many of the same


class _Writing(RouterModel):
    """Its outputs are the options' own tokens, which it may also write."""

    @property
    def writable(self) -> int:
        return int(self.config.vocab_size)


@dataclass(frozen=True)
class _Reply:
    ids: Ids
    entropy: float


class LocalWriter:
    def __init__(self, name: str, config: WriterConfig) -> None:
        lm, tokenizer = load_model(name)
        self._temperature = config.temperature
        self._price = config.price or router_price(lm.num_parameters(exclude_embeddings=True))
        self._encoder = Encoder(tokenizer)
        frame = f"{PLACE}\nAnswer:\n"
        if tokenizer.chat_template:
            frame = tokenizer.apply_chat_template(
                [{"role": "user", "content": PLACE}], tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        # The frame is encoded apart, so that a special token spelt out in a conversation stays plain text.
        self._before, self._after = (tuple(tokenizer.encode(x, add_special_tokens=False)) for x in frame.split(PLACE))

        # A tokenizer may put a word-start mark before a digit, as a token of its own.
        options = [self._encoder.encode(option)[-1 if option.isdigit() else 0] for option in OPTIONS]
        model = _Writing(lm, options, self._encoder.end, writes=True)
        self._longest = len(self._before + self._after) + config.view_characters + ROLE_TOKENS
        device = best_device()
        self._reader = Reader(model, device, self._longest, Room(SEQUENCES, CACHE_BYTES), has_native_bfloat16(device))
        self._reader.batch_tokens = config.batch_tokens
        # Were every place in the cache busy, replies under way would push each other out.
        self._room = asyncio.Semaphore(max(self._reader.sequences // 2, 1))
        self._replies: LRUCache[tuple[Ids, int, int], _Reply] = LRUCache(REMEMBERED_REPLIES)

    async def write(
        self, prompts: Sequence[Prompt], tokens: int, seed: int, entropy: bool = False
    ) -> tuple[list[Text], Usage]:
        tokens = min(tokens, self._longest // 2)
        asked = [self._ids(prompt, tokens) for prompt in prompts]
        replies, seconds = await self._each(asked, lambda at: self._reply(asked[at], tokens, seed_of(seed, at)))
        decode = self._encoder.tokenizer.decode
        texts = [
            Text(decode(x.ids, skip_special_tokens=True).strip(), len(x.ids), x.entropy * entropy) for x in replies
        ]
        return texts, self._bill(asked, sum(len(reply.ids) for reply in replies), seconds)

    async def choose(
        self, prompts: Sequence[Prompt], options: Sequence[str], seed: int
    ) -> tuple[list[list[float]], Usage]:
        asked, outputs = [self._ids(prompt, 0) for prompt in prompts], [OPTIONS.index(each) for each in options]

        async def chances(at: int) -> tuple[list[float], float]:
            reading = await self._reader.read(object(), asked[at])
            return softmax(reading.logits[outputs]).tolist(), reading.seconds

        answers, seconds = await self._each(asked, chances)
        return answers, self._bill(asked, len(asked), seconds)

    def _ids(self, prompt: Prompt, reply_tokens: int) -> Ids:
        room = self._longest - len(self._before + self._after) - reply_tokens
        return self._before + self._encoder.clip(prompt.text, room) + self._after

    async def _each(self, asked: list[Ids], work: Callable[[int], Awaitable[tuple[T, float]]]) -> tuple[list[T], float]:
        """The answers and their seconds. What the prompts share is read first, since one batch would repeat it."""

        async def in_turn(at: int) -> tuple[T, float]:
            async with self._room:
                return await work(at)

        seconds = 0.0
        if len(asked) > 1 and (shared := reduce(lambda first, other: first[: common_prefix(first, other)], asked)):
            seconds = (await self._reader.read(object(), shared)).seconds
        answers = await asyncio.gather(*map(in_turn, range(len(asked))))
        return [answer for answer, _ in answers], seconds + sum(each for _, each in answers)

    async def _reply(self, prompt: Ids, tokens: int, seed: int) -> tuple[_Reply, float]:
        """Each is drawn from its own seed, so that its company in a batch changes nothing."""
        if known := self._replies.get((prompt, tokens, seed)):
            return known, 0.0
        owner, rng, seconds = object(), random.Random(seed), 0.0
        written: Ids = ()
        entropies = []
        while len(written) < tokens and self._encoder.end not in written:
            draw = Draw(self._temperature, rng.random(), with_entropy=True)
            reading = await self._reader.read(owner, prompt + written, draw)
            assert reading.token is not None
            written, seconds = (*written, reading.token), seconds + reading.seconds
            entropies.append(reading.entropy)
        reply = self._replies[prompt, tokens, seed] = _Reply(written, fmean(entropies))
        return reply, seconds

    def _bill(self, asked: list[Ids], written: int, seconds: float) -> Usage:
        """What this call would cost alone: a prefix that its own prompts share counts as cached."""
        if not asked:
            return Usage()
        shared = sum(common_prefix(*neighbours) for neighbours in pairwise(sorted(asked)))
        return self._price.bill(Counts(sum(map(len, asked)), shared, written, 0, seconds=seconds))
