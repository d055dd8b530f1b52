"""The learned router on one conversation: read, perhaps read on, choose, and bill what was read."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from effort_router.core.episode import Decision
from effort_router.core.ledger import Counts
from effort_router.core.messages import Message, action_positions
from effort_router.routers.engine.reader import Draw, Reading, Reads
from effort_router.routers.engine.rows import Branch
from effort_router.routers.learned.encoder import Encoder, Ids, common_prefix
from effort_router.routers.learned.routing import OperatingPoint, Routing
from effort_router.routers.learned.view import View


@dataclass(frozen=True)
class Exploration:
    """Sample the level and the rationale, as GRPO does, instead of taking the best."""

    temperature: float
    text_temperature: float
    rng: random.Random


@dataclass(frozen=True)
class Choice:
    """One choice with all that is needed to compute its probability again. A step that reads on makes two."""

    ids: Ids
    branch: Branch | None
    logits: np.ndarray
    charges: np.ndarray
    option: int | None  # an index into `Routing.values`; None where a rationale ran out of room while exploring
    situation: tuple[Sequence[float], int, int] = ((), 0, 0)  # what the charges came from: see `Routing.charges`


class Session:
    """What it decides depends on the conversation alone, so a new session can take over from another."""

    def __init__(
        self, reader: Reads, encoder: Encoder, routing: Routing, point: OperatingPoint, exploration: Exploration | None
    ) -> None:
        self._reader, self._encoder, self._routing = reader, encoder, routing
        self._level = point.level
        self._weight = routing.cost_weight_at(point)
        self._exploration = exploration
        self._view = View(routing.view, encoder)
        self._owner = object()
        self.choices: list[Choice] = []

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
        more = () if self._level else self._view.more

        if routing.rationale.comes_first:
            branch, reading = await self._write(ids, None)
        else:
            branch, reading = None, await self._reader.read(self._owner, ids)
        seconds = reading.seconds
        option = self._choose(ids, branch, reading, (tuple(cached), step, len(more)))
        if option == len(routing.levels):
            branch, reading = Branch.reading_on(more), await self._reader.read(self._owner, ids + more)
            seconds += reading.seconds
            option = self._choose(ids, branch, reading, (tuple(cached), step, 0))

        # The bill is what this conversation would cost alone, whatever the reader shared with others.
        written = len(branch.text) if branch else 0
        read = len(ids) + (len(branch.ids) - written if branch else 0)
        usage = routing.price.bill(Counts(read, reused, written, reasoning=written, seconds=seconds))
        scores = dict(zip(routing.levels, routing.scores(reading.logits).tolist(), strict=True))
        return Decision(self._level or routing.levels[option], scores, usage, malformed=self.choices[-1].option is None)

    def alike_at(self, cost_weights: np.ndarray) -> np.ndarray:
        """For each of these cost weights, whether every choice so far would have been the same."""
        routing, column = self._routing, cost_weights[:, None]
        alike = np.ones(len(cost_weights), dtype=bool)
        for choice in self.choices:
            values = routing.values(choice.logits, column, routing.charges(column, *choice.situation))
            alike &= values.argmax(1) == choice.option
        return alike

    async def rationale(self, level: str) -> str:
        """The rationale of the last decision, which was for `level`."""
        choice = self.choices[-1]
        branch = choice.branch if choice.branch and choice.branch.text else (await self._write(choice.ids, level))[0]
        return str(self._encoder.tokenizer.decode(branch.text, skip_special_tokens=True)).strip()

    def _choose(
        self, ids: Ids, branch: Branch | None, reading: Reading, situation: tuple[Sequence[float], int, int]
    ) -> int:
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
