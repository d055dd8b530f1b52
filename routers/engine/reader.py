"""Runs the network for many conversations at once, reading each token only once."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from effort_router.routers.engine.attention import Piece
from effort_router.routers.engine.cores import cores_for
from effort_router.routers.engine.cuda_graphs import GraphedPasses
from effort_router.routers.engine.inference import for_inference
from effort_router.routers.engine.kv_cache import KvCache, Room
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.plain_passes import PlainPasses
from effort_router.routers.learned.encoder import Ids

REMEMBERED_READINGS = 200_000


@dataclass(frozen=True)
class Draw:
    """How to pick the next token: the one at `quantile` of the distribution, or at temperature 0 the likeliest."""

    temperature: float = 0.0
    quantile: float = 0.0
    with_entropy: bool = False


@dataclass(frozen=True)
class Reading:
    logits: np.ndarray  # one per reserved token
    token: int | None
    seconds: float  # this reading's share of its batch
    entropy: float = 0.0  # of the next token, in nats, where a draw asked for it


class Reads(Protocol):
    """The router's network, here or on a server."""

    async def read(self, owner: object, ids: Ids, draw: Draw | None = None) -> Reading: ...


class Passes(Protocol):
    def begin(self, pieces: list[Piece]) -> Callable[[], Tensor]:
        """The result waits for the hidden state at each piece's last token."""

    def reads_in_background(self, pieces: list[Piece]) -> bool:
        """Whether `begin` would set them going at once."""

    def forget_weights(self) -> None:
        """The model's weights have changed."""


@dataclass(frozen=True, eq=False)
class _Query:
    owner: object
    ids: Ids
    draw: Draw | None


@dataclass(frozen=True)
class _Batch:
    queries: list[_Query]
    pieces: list[Piece]
    last_hidden: Callable[[], Tensor]


class Reader:
    """Takes over `model`, and casts it to `bfloat16` or else to float32."""

    def __init__(
        self,
        model: RouterModel,
        device: torch.device,
        longest: int,
        room: Room,
        bfloat16: bool = False,
    ) -> None:
        fast = device.type == "cuda" and bfloat16
        self.model = for_inference(model, device, torch.bfloat16 if bfloat16 else torch.float32)
        self._cache = KvCache(model.config, model.lm.dtype, device, longest, room)
        self.sequences = self._cache.slots  # that it can keep at once
        self.batch_tokens = 8192 if fast else max(1024, 512 * cores_for(device))
        cache = self._cache.tensor
        self._passes: Passes = GraphedPasses(model, cache, longest) if fast else PlainPasses(model, cache)
        self._readings: OrderedDict[int, Reading] = OrderedDict()
        self._answers: dict[tuple[Ids, Draw | None], asyncio.Future[Reading]] = {}
        self._waiting: list[_Query] = []  # those that are in no batch yet
        self._worker: asyncio.Task[None] | None = None

    def load_weights(self, state: dict[str, Tensor]) -> None:
        self.model.load_state_dict(state)
        self._passes.forget_weights()
        self._cache.clear()
        self._readings.clear()

    async def read(self, owner: object, ids: Ids, draw: Draw | None = None) -> Reading:
        """The level logits after `ids`, and with `draw` the next token.

        Concurrent calls share a pass. `owner` stands for the conversation, which asks one thing at a time.
        """
        if draw is None and (known := self._readings.get(hash(ids))):
            return known
        if (answer := self._answers.get((ids, draw))) is None:
            answer = self._answers[ids, draw] = asyncio.get_running_loop().create_future()
            self._waiting.append(_Query(owner, ids, draw))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(answer)

    async def _work(self) -> None:
        """Keeps a second batch going where it can, so that no core idles while answers are handed out.

        Batches are waited for in order, with the event loop held, so what shares a pass does not depend on timing.
        """
        ahead: _Batch | None = None
        try:
            while self._answers:
                await self._let_others_join()
                start = time.perf_counter()
                batch = ahead or self._begin(self._next_pieces(busy=[]))
                ahead = self._begin_beside(batch)
                for query, reading in zip(batch.queries, self._finish(batch, start), strict=True):
                    self._answers.pop((query.ids, query.draw)).set_result(reading)
        except Exception as error:
            for answer in self._answers.values():
                answer.set_exception(error)
        finally:
            self._answers.clear()
            self._waiting.clear()
            if ahead:  # it must not go on writing to slots that others are given
                with suppress(Exception):
                    ahead.last_hidden()

    async def _let_others_join(self) -> None:
        queued = -1
        while queued < len(self._waiting):
            queued = len(self._waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # an answer takes two turns of the loop to reach the one who asked

    def _next_pieces(self, busy: list[Piece]) -> list[Piece]:
        """Those of the first waiting queries, as many as one pass has room for."""
        if len(self._answers) > self.sequences:  # in turns, writers would evict one another at every token
            self._waiting.sort(key=lambda query: not self._cache.holds(query.owner))
        return self._cache.unread([(query.owner, query.ids) for query in self._waiting], self.batch_tokens, busy)

    def _begin(self, pieces: list[Piece]) -> _Batch:
        queries, self._waiting = self._waiting[: len(pieces)], self._waiting[len(pieces) :]
        return _Batch(queries, pieces, self._passes.begin(pieces))

    def _begin_beside(self, batch: _Batch) -> _Batch | None:
        """Queries that are too few to be read in the background wait for others to join them."""
        if not self._passes.reads_in_background(batch.pieces):
            return None
        pieces = self._next_pieces(busy=batch.pieces)
        return self._begin(pieces) if self._passes.reads_in_background(pieces) else None

    @torch.no_grad()
    def _finish(self, batch: _Batch, start: float) -> list[Reading]:
        queries, pieces, hidden = batch.queries, batch.pieces, batch.last_hidden()
        self._cache.mark_read(pieces)
        logits = self.model.level_logits(hidden).cpu().numpy().astype(np.float64)
        draws = {index: query.draw for index, query in enumerate(queries) if query.draw}
        drawn = dict(zip(draws, self._sample(hidden[list(draws)], list(draws.values())), strict=True)) if draws else {}
        per_token = (time.perf_counter() - start) / sum(len(piece.ids) for piece in pieces)

        readings = []
        for at, piece in enumerate(pieces):
            token, entropy = drawn.get(at, (None, 0.0))
            readings.append(Reading(logits[at], token, per_token * len(piece.ids), entropy))
        for query, reading in zip(queries, readings, strict=True):
            if query.draw is None:
                self._readings[hash(query.ids)] = reading
        while len(self._readings) > REMEMBERED_READINGS:
            self._readings.popitem(last=False)
        return readings

    def _sample(self, hidden: Tensor, draws: list[Draw]) -> list[tuple[int, float]]:
        """Each one's token, and the entropy of the distribution at temperature 1."""
        logits = self.model.text_logits(hidden)
        tokens = logits.argmax(-1)
        if any(draw.temperature for draw in draws):
            temperature, quantile = logits.new_tensor([(x.temperature, x.quantile) for x in draws]).T[:, :, None]
            running = (logits / temperature.clamp(min=1e-6)).softmax(-1).cumsum(-1)
            sampled = torch.searchsorted(running, quantile * running[:, -1:])
            tokens = torch.where(temperature > 0, sampled, tokens[:, None])[:, 0]
        is_wanted = any(draw.with_entropy for draw in draws)
        entropies = torch.special.entr(logits.softmax(-1)).sum(-1) if is_wanted else torch.zeros(len(draws))
        return list(zip(tokens.tolist(), entropies.tolist(), strict=True))
