"""The learned router on one conversation: read, perhaps read on, choose, judge a draft, and bill what was read."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from effort_router.core.episode import Decision
from effort_router.core.ledger import Counts, Usage
from effort_router.core.messages import Message, action_positions
from effort_router.core.records import Draft
from effort_router.routers.engine.reader import Draw, Reading, Reads
from effort_router.routers.engine.rows import Branch
from effort_router.routers.learned.encoder import Encoder, Ids, common_prefix
from effort_router.routers.learned.routing import DraftState, OperatingPoint, Routing
from effort_router.routers.learned.targets import Array
from effort_router.routers.learned.view import View


@dataclass(frozen=True)
class Exploration:
    """Sample the level and the rationale, as GRPO does, instead of taking the best."""

    temperature: float
    text_temperature: float
    rng: random.Random


class Situation(NamedTuple):
    """What a choice's charges come from: see `Routing.charges`."""

    cached: Sequence[float] = ()
    step: int = 0
    unread: int = 0
    draft: DraftState = "ruled_out"


@dataclass(frozen=True)
class Choice:
    """One choice with all that is needed to compute its probability again. Reading on or a draft adds one."""

    ids: Ids
    branch: Branch | None
    logits: np.ndarray
    charges: np.ndarray
    option: int | None  # an index into `Routing.values`; None where a rationale ran out of room while exploring
    situation: Situation = field(default_factory=Situation)


class Session:
    """What it decides depends on the conversation alone, so a new session can take over from another."""

    def __init__(
        self, reader: Reads, encoder: Encoder, routing: Routing, point: OperatingPoint, exploration: Exploration | None
    ) -> None:
        self._reader, self._encoder, self._routing = reader, encoder, routing
        self.point = point
        self._exploration = exploration
        self._drafts: DraftState = "possible" if routing.drafting and not point.level else "ruled_out"
        self._latest: Decision | None = None
        self._view = View(routing.view, encoder)
        self._owner = object()
        self.choices: list[Choice] = []

    def without_drafts(self) -> "Session":
        """As a caller meets it who reads only `level`."""
        self._drafts, self.point = "ruled_out", self.point.undrafted or self.point
        return self

    @property
    def _weight(self) -> float:
        return self._routing.cost_weight_at(self.point)

    def fork(self) -> "Session":
        """A copy that goes on by itself. It keeps only the last choice, and takes over the place in the KV cache."""
        fork = copy.copy(self)
        fork._view, fork.choices = self._view.fork(), self.choices[-1:]
        self._owner = object()
        return fork

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        routing, step = self._routing, len(action_positions(messages))
        ids = self._view.extend(messages)
        reused = common_prefix(self.choices[-1].ids, ids) if self.choices else 0
        more = () if self.point.level else self._view.more

        if routing.rationale.comes_first:
            branch, reading = await self._write(ids, None)
        else:
            branch, reading = None, await self._reader.read(self._owner, ids)
        seconds = reading.seconds
        situation = Situation(tuple(cached), step, len(more), self._drafts)
        option = self._choose(ids, branch, reading, situation)
        if option == len(routing.levels):
            branch, reading = Branch.reading_on(more), await self._reader.read(self._owner, ids + more)
            seconds += reading.seconds
            option = self._choose(ids, branch, reading, situation._replace(unread=0))

        # The bill is what this conversation would cost alone, whatever the reader shared with others.
        written = len(branch.text) if branch else 0
        read = len(ids) + (len(branch.ids) - written if branch else 0)
        usage = routing.price.bill(Counts(read, reused, written, reasoning=written, seconds=seconds))
        scores = dict(zip(routing.levels, routing.scores(reading.logits).tolist(), strict=True))
        drafts = option > len(routing.levels)
        if drafts:
            option = int(self._best_level(self.choices[-1], self._weight))
        self._latest = Decision(
            self.point.level or routing.levels[option],
            scores,
            usage,
            malformed=self.choices[-1].option is None,
            try_first=routing.levels[0] if drafts else None,
        )
        return self._latest

    async def judge(self, draft: Draft) -> Decision:
        """The level for the step of the last decision, now that `draft` is paid for. Its own level means keep it.

        A draft that this router cannot read is kept unless the decision was for a higher level.
        """
        routing, before, decision = self._routing, self.choices[-1], self._latest
        assert decision
        if not routing.drafting or self.point.level or draft.level != routing.levels[0]:
            level = max(draft.level, decision.level, key=routing.levels.index)
            return replace(decision, level=level, usage=Usage(), try_first=None)

        branch = Branch.judging(self._view.draft(draft.message, routing.drafting.shown_tokens(draft.output_tokens)))
        reading = await self._reader.read(self._owner, before.ids + branch.ids)
        option = self._choose(before.ids, branch, reading, before.situation._replace(draft="made"))
        reused = len(before.ids) + common_prefix(before.branch.ids if before.branch else (), branch.ids)
        usage = routing.price.bill(Counts(len(before.ids + branch.ids), reused, 0, 0, seconds=reading.seconds))
        scores = routing.scores(reading.logits, judging=True).tolist()
        level = routing.levels[option - routing.options]  # these options come last
        return Decision(level, dict(zip(routing.levels, scores, strict=True)), usage)

    def _values(self, choice: Choice, cost_weight: Array) -> np.ndarray:
        return self._routing.values(choice.logits, cost_weight, self._routing.charges(cost_weight, *choice.situation))

    def _best_level(self, choice: Choice, cost_weight: Array) -> np.ndarray:
        return self._values(choice, cost_weight)[..., : len(self._routing.levels)].argmax(-1)

    def alike_at(self, cost_weights: np.ndarray) -> np.ndarray:
        """For each of these cost weights, whether every choice so far would have been the same."""
        column, alike = cost_weights[:, None], np.ones(len(cost_weights), dtype=bool)
        for choice, following in pairwise([*self.choices, None]):
            assert choice
            alike &= self._values(choice, column).argmax(1) == choice.option
            was_judged = following and following.situation.draft == "made"
            if choice.option == len(self._routing.levels) + 1 and not was_judged:  # the draft failed
                alike &= self._best_level(choice, column) == self._best_level(choice, self._weight)
        return alike

    async def rationale(self, level: str) -> str:
        """The rationale of the last decision, which was for `level`."""
        choice = self.choices[-1]
        branch = choice.branch if choice.branch and choice.branch.text else (await self._write(choice.ids, level))[0]
        return str(self._encoder.tokenizer.decode(branch.text, skip_special_tokens=True)).strip()

    def _choose(self, ids: Ids, branch: Branch | None, reading: Reading, situation: Situation) -> int:
        charges = self._routing.charges(self._weight, *situation)
        values, exploration = self._routing.values(reading.logits, self._weight, charges), self._exploration
        if exploration:
            odds = np.exp((values - values.max()) / exploration.temperature)
            [option] = exploration.rng.choices(range(len(odds)), odds.tolist())
        else:
            option = int(values.argmax())
        # In training an unfinished rationale is malformed. In use it is closed and the level read all the same.
        malformed = exploration and branch and branch.close
        self.choices.append(Choice(ids, branch, reading.logits, charges, None if malformed else option, situation))
        return option

    async def _write(self, ids: Ids, level: str | None) -> tuple[Branch, Reading]:
        """Decodes a rationale after `ids`, and reads the logits at its end."""
        encoder, reader, exploration = self._encoder, self._reader, self._exploration
        cue = encoder.rationale_cue(level)
        text: Ids = ()
        seconds = 0.0
        while text[-1:] != (encoder.end,) and len(text) < self._routing.rationale_tokens:
            draw = Draw(exploration.text_temperature, exploration.rng.random()) if exploration else Draw()
            reading = await reader.read(self._owner, ids + cue + text, draw)
            assert reading.token is not None
            text += (reading.token,)
            seconds += reading.seconds
        branch = Branch(cue, text, close=() if text[-1] == encoder.end else (encoder.end,), decides=level is None)
        reading = await reader.read(self._owner, ids + branch.ids)
        return branch, Reading(reading.logits, None, seconds + reading.seconds)
