"""The learned router: view, network and routing settings put together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import torch
from transformers import PreTrainedTokenizerBase

from effort_router.core.blocking import BlockingRunner
from effort_router.core.episode import Decision
from effort_router.core.files import parse
from effort_router.core.ledger import total
from effort_router.core.messages import Body, Message
from effort_router.core.progress import map_concurrently
from effort_router.core.records import Draft
from effort_router.routers.engine.hardware import best_device, has_native_bfloat16
from effort_router.routers.engine.kv_cache import Room
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.reader import Reader, Reads
from effort_router.routers.learned.asks import Ask
from effort_router.routers.learned.encoder import Encoder
from effort_router.routers.learned.explanation import Explanation, explanation_of
from effort_router.routers.learned.routing import OperatingPoint, Routing
from effort_router.routers.learned.session import Exploration, Session
from effort_router.routers.learned.view import DECISION_CUE, DRAFT_CUE, LENGTH_MARK, MORE_CUE, MOST_LENGTH_MARKS

R = TypeVar("R", bound=Reads)

ROOM = Room()
BFLOAT16_WIDTH = 256  # a narrower model is no faster in bfloat16 on a CPU


class LearnedRouter(Generic[R]):
    def __init__(self, reader: R, tokenizer: PreTrainedTokenizerBase, routing: Routing) -> None:
        self.reader = reader
        self.routing = routing
        self.encoder = Encoder(tokenizer, routing.shared_text)
        self._runner = BlockingRunner()

    @staticmethod
    def in_process(
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        device: str | torch.device | None = None,
        room: Room = ROOM,
    ) -> "LearnedRouter[Reader]":
        encode = Encoder(tokenizer)
        cues = [encode.rationale_cue(level) for level in (None, *routing.levels)]
        rationale = max(map(len, cues)) + routing.rationale_tokens + 1 if routing.rationale.is_written else 0
        more = len(encode.encode(MORE_CUE) + encode.encode(DECISION_CUE)) + routing.view.observation_tokens
        if routing.drafting:
            more += len(encode.encode(DRAFT_CUE + LENGTH_MARK * MOST_LENGTH_MARKS)) + routing.view.observation_tokens
        device = torch.device(device or best_device())
        bfloat16 = _reads_in_bfloat16(model, routing, device)
        reader = Reader(model, device, routing.view.window + max(rationale, more), room, bfloat16)
        return LearnedRouter(reader, tokenizer, routing)

    def route(
        self,
        messages: list[Message],
        cost_weight: float | None = None,
        point: str | None = None,
        draft: Body | None = None,
    ) -> Decision:
        """The level for the next step of a conversation in OpenAI chat form, and each level's score.

        `cost_weight` is the success that a dollar is worth. It replaces the checkpoint's operating point, and so does
        `point`, which is `safe`, `likely` or `thrifty`. `draft` is a reply to judge: its `level`, `message` and
        `output_tokens`. It is to be kept if its level is returned.
        """
        ask = parse(Ask, {"messages": messages, "draft": draft}, "conversation 0")
        return self.decide_many([ask], self.routing.point_named(point, cost_weight))[0][0]

    def route_many(
        self, conversations: Sequence[list[Message]], cost_weight: float | None = None, point: str | None = None
    ) -> list[Decision]:
        """`route` for many conversations, in batches."""
        chosen = self.routing.point_named(point, cost_weight)
        return [decision for decision, _ in self.decide_many(_checked(conversations), chosen)]

    def explain(
        self, conversations: Sequence[list[Message]], cost_weight: float | None = None, point: str | None = None
    ) -> list[str]:
        """For each conversation, the figures that chose its level, and the router's own words if it can write."""
        chosen = self.routing.point_named(point, cost_weight)
        return [str(why) for _, why in self.decide_many(_checked(conversations), chosen, why=True)]

    def decide_many(
        self, asks: Sequence[Ask], point: OperatingPoint | None = None, why: bool = False
    ) -> list[tuple[Decision, Explanation | None]]:
        """Each one's decision, and with `why` its explanation."""
        routing, chosen = self.routing, point or self.routing.operating_point
        can_write = routing.rationale.is_written and routing.fluent

        for ask in asks:
            ask.check_against(routing.levels)

        async def decide(ask: Ask) -> tuple[Decision, Explanation | None]:
            session = self.start(chosen, drafts=True)
            decision = await session.decide(ask.messages, ())
            if ask.draft:
                judged = await session.judge(Draft(ask.draft.level, ask.draft.message, ask.draft.output_tokens))
                decision = replace(judged, usage=total([decision.usage, judged.usage]))
            elif chosen.undrafted:
                careful = self.start(chosen)
                level = (await careful.decide(ask.messages, ())).level
                if decision.try_first or routing.levels.index(decision.level) < routing.levels.index(level):
                    session = careful
                    decision = replace(decision, level=level, try_first=decision.try_first or decision.level)
            if not why:
                return decision, None
            written = await session.rationale(decision.level) if can_write else None
            explanation = explanation_of(session.choices[-1], decision.level, routing, session.point, written)
            return decision, replace(explanation, point=routing.name_of(chosen))

        return self._runner.run(map_concurrently(decide, asks, ROOM.conversations, None))

    def start(
        self, point: OperatingPoint | None = None, exploration: Exploration | None = None, drafts: bool = False
    ) -> Session:
        """A router for one conversation. With `drafts` it may ask for one, and counts on its caller to make it."""
        session = Session(self.reader, self.encoder, self.routing, point or self.routing.operating_point, exploration)
        return session if drafts else session.without_drafts()


def _reads_in_bfloat16(model: RouterModel, routing: Routing, device: torch.device) -> bool:
    """A router that was trained in float32 may rest on differences that bfloat16 cannot tell."""
    if device.type == "cuda":
        return routing.bfloat16 is not False and has_native_bfloat16(device)
    return bool(routing.bfloat16) and has_native_bfloat16(device) and model.config.hidden_size >= BFLOAT16_WIDTH


def _checked(conversations: Sequence[list[Message]]) -> list[Ask]:
    return [parse(Ask, {"messages": each}, f"conversation {index}") for index, each in enumerate(conversations)]
