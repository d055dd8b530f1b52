"""The learned router: view, network and routing settings put together."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from effort_router.core.episode import Decision
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.ledger import Counts
from effort_router.core.messages import Conversation, Message
from effort_router.core.progress import map_concurrently
from effort_router.routers.model import RouterModel
from effort_router.routers.reader import Draw, Reader, Reading, Reads
from effort_router.routers.routing import OperatingPoint, Routing
from effort_router.routers.rows import Branch
from effort_router.routers.view import Encoder, Ids, View, common_prefix

T = TypeVar("T")
R = TypeVar("R", bound=Reads)

CONVERSATIONS = 64


@dataclass(frozen=True)
class Exploration:
    """Sample the level and the rationale, as GRPO does, instead of taking the best."""

    temperature: float
    text_temperature: float
    rng: random.Random


@dataclass(frozen=True)
class Choice:
    """One decision with all that is needed to compute its probability again."""

    ids: Ids
    branch: Branch | None
    logits: np.ndarray
    shift: np.ndarray
    level: int | None  # None where a rationale ran out of room while exploring


class LearnedRouter(Generic[R]):
    def __init__(self, reader: R, tokenizer: PreTrainedTokenizerBase, routing: Routing) -> None:
        self.reader = reader
        self.routing = routing
        self.encoder = Encoder(tokenizer)
        # The blocking methods run here, so they work from any thread and inside a running event loop.
        self._thread = ThreadPoolExecutor(1)

    @staticmethod
    def in_process(
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        device: str | torch.device | None = None,
        conversations: int = CONVERSATIONS,
    ) -> "LearnedRouter[Reader]":
        cues = [Encoder(tokenizer).rationale_cue(level) for level in (None, *routing.levels)]
        branch = 0 if routing.rationale == "none" else max(map(len, cues)) + routing.rationale_tokens + 1
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return LearnedRouter(Reader(model, device, routing.view.window + branch, conversations), tokenizer, routing)

    def route(self, messages: list[Message], cost_weight: float | None = None) -> Decision:
        """The level for the next step of a conversation in OpenAI chat form, and each level's score.

        `cost_weight` is the success that a dollar is worth. It replaces the checkpoint's operating point.
        """
        return self.route_many([messages], cost_weight)[0]

    def route_many(self, conversations: Sequence[list[Message]], cost_weight: float | None = None) -> list[Decision]:
        """`route` for many conversations, in batches."""
        return self._each(lambda messages: self._start_at(cost_weight).decide(messages, ()), conversations)

    def explain(self, conversations: Sequence[list[Message]], cost_weight: float | None = None) -> list[str]:
        """The router's rationale for each conversation's level. It is decoded only when asked for."""
        if self.routing.rationale == "none":
            raise UserError("this router was trained with router.rationale=none, so it cannot say why")

        async def explain(messages: list[Message]) -> str:
            session = self._start_at(cost_weight)
            decision = await session.decide(messages, ())
            choice = session.choices[-1]
            branch = choice.branch or (await session.write(choice.ids, decision.level))[0]
            return str(self.encoder.tokenizer.decode(branch.text, skip_special_tokens=True)).strip()

        return self._each(explain, conversations)

    def start(self, point: OperatingPoint | None = None, exploration: Exploration | None = None) -> "Session":
        """A router for one conversation, for the episode loop."""
        return Session(self, point or self.routing.operating_point, exploration)

    def _start_at(self, cost_weight: float | None) -> "Session":
        if cost_weight is None:
            return self.start()
        if not 0 <= cost_weight < math.inf:
            raise UserError(f"the cost weight must be a finite number, 0 or more, not {cost_weight}")
        if self.routing.target == "label":
            raise UserError("this router was trained on labels, so a cost weight cannot move it")
        return self.start(OperatingPoint(cost_weight))

    def _each(self, work: Callable[[list[Message]], Awaitable[T]], conversations: Sequence[list[Message]]) -> list[T]:
        for index, messages in enumerate(conversations):
            parse(Conversation, {"messages": messages}, f"conversation {index}")
        return self._thread.submit(asyncio.run, map_concurrently(work, conversations, CONVERSATIONS, None)).result()


class Session:
    def __init__(self, router: LearnedRouter, point: OperatingPoint, exploration: Exploration | None) -> None:
        self._router = router
        self._point = point
        self._exploration = exploration
        self._view = View(router.routing.view, router.encoder)
        self._owner = object()
        self.choices: list[Choice] = []

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        routing, exploration = self._router.routing, self._exploration
        ids = self._view.extend(messages)
        if routing.rationale == "before":
            branch, reading = await self.write(ids, None)
        else:
            branch, reading = None, await self._router.reader.read(self._owner, ids)

        weight = routing.objective.cost_weight if self._point.cost_weight is None else self._point.cost_weight
        shift = routing.shift(weight, cached, len(self.choices))
        values = routing.scale * reading.logits + shift
        if exploration:
            odds = np.exp((values - values.max()) / exploration.temperature)
            [level] = exploration.rng.choices(range(len(odds)), odds.tolist())
        else:
            level = int(values.argmax())
        # In training an unfinished rationale is malformed. In use it is closed and the level read all the same.
        malformed = bool(exploration and branch and branch.close)

        # The bill is what this conversation would cost alone, whatever the reader shared with others.
        written = len(branch.text) if branch else 0
        counts = Counts(
            input=len(ids) + (len(branch.ids) - written if branch else 0),
            cached=common_prefix(self.choices[-1].ids, ids) if self.choices else 0,
            output=written,
            reasoning=written,
            seconds=reading.seconds,
        )
        self.choices.append(Choice(ids, branch, reading.logits, shift, None if malformed else level))
        scores = dict(zip(routing.levels, routing.scores(reading.logits).tolist(), strict=True))
        return Decision(
            self._point.level or routing.levels[level], scores, routing.price.bill(counts), malformed=malformed
        )

    async def write(self, ids: Ids, level: str | None) -> tuple[Branch, Reading]:
        """Decodes a rationale after `ids`, and reads the level logits at its end."""
        encoder, reader, exploration = self._router.encoder, self._router.reader, self._exploration
        cue = encoder.rationale_cue(level)
        text: Ids = ()
        seconds = 0.0
        while text[-1:] != (encoder.end,) and len(text) < self._router.routing.rationale_tokens:
            draw = Draw(exploration.text_temperature, exploration.rng.random()) if exploration else Draw()
            reading = await reader.read(self._owner, ids + cue + text, draw)
            assert reading.token is not None
            text += (reading.token,)
            seconds += reading.seconds
        branch = Branch(cue, text, close=() if text[-1] == encoder.end else (encoder.end,), decides=level is None)
        reading = await reader.read(self._owner, ids + branch.ids)
        return branch, Reading(reading.logits, None, seconds + reading.seconds)
