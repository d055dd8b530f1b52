"""The learned router: view, network and routing settings put together."""

import asyncio
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import torch
from transformers import PreTrainedTokenizerBase

from effort_router.core.episode import Decision
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.messages import Conversation, Message
from effort_router.core.progress import map_concurrently
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.reader import Reader, Reads
from effort_router.routers.learned.routing import OperatingPoint, Routing
from effort_router.routers.learned.session import Exploration, Session
from effort_router.routers.learned.view import DECISION_CUE, MORE_CUE, Encoder

R = TypeVar("R", bound=Reads)

CONVERSATIONS = 64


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
        bfloat16: bool = False,
    ) -> "LearnedRouter[Reader]":
        encode = Encoder(tokenizer)
        cues = [encode.rationale_cue(level) for level in (None, *routing.levels)]
        rationale = max(map(len, cues)) + routing.rationale_tokens + 1 if routing.rationale.is_written else 0
        more = len(encode.encode(MORE_CUE) + encode.encode(DECISION_CUE)) + routing.view.observation_tokens
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        reader = Reader(model, device, routing.view.window + max(rationale, more), conversations, bfloat16)
        return LearnedRouter(reader, tokenizer, routing)

    def route(self, messages: list[Message], cost_weight: float | None = None) -> Decision:
        """The level for the next step of a conversation in OpenAI chat form, and each level's score.

        `cost_weight` is the success that a dollar is worth. It replaces the checkpoint's operating point.
        """
        return self.route_many([messages], cost_weight)[0]

    def route_many(self, conversations: Sequence[list[Message]], cost_weight: float | None = None) -> list[Decision]:
        """`route` for many conversations, in batches."""
        return [decision for decision, _ in self.decide_many(_checked(conversations), cost_weight)]

    def explain(self, conversations: Sequence[list[Message]], cost_weight: float | None = None) -> list[str]:
        """The router's rationale for each conversation's level. It is decoded only when asked for."""
        return [text or "" for _, text in self.decide_many(_checked(conversations), cost_weight, why=True)]

    def decide_many(
        self, conversations: Sequence[list[Message]], cost_weight: float | None = None, why: bool = False
    ) -> list[tuple[Decision, str | None]]:
        """For conversations that are already checked: each one's decision, and with `why` its rationale."""
        if why and not self.routing.rationale.is_written:
            raise UserError("this router was trained with router.rationale=none, so it cannot say why")

        async def decide(messages: list[Message]) -> tuple[Decision, str | None]:
            session = self.start_at(cost_weight)
            decision = await session.decide(messages, ())
            return decision, await session.why(decision.level) if why else None

        return self._thread.submit(asyncio.run, map_concurrently(decide, conversations, CONVERSATIONS, None)).result()

    def start(self, point: OperatingPoint | None = None, exploration: Exploration | None = None) -> Session:
        """A router for one conversation, for the episode loop."""
        return Session(self.reader, self.encoder, self.routing, point or self.routing.operating_point, exploration)

    def start_at(self, cost_weight: float | None) -> Session:
        """`start` at a user's cost weight, or with None at the checkpoint's operating point."""
        if cost_weight is None:
            return self.start()
        if not 0 <= cost_weight < math.inf:
            raise UserError(f"the cost weight must be a finite number, 0 or more, not {cost_weight}")
        return self.start(OperatingPoint(cost_weight))


def _checked(conversations: Sequence[list[Message]]) -> Sequence[list[Message]]:
    for index, messages in enumerate(conversations):
        parse(Conversation, {"messages": messages}, f"conversation {index}")
    return conversations
