"""Recognising the conversation that a request continues, within a fixed amount of memory."""

import hashlib
import json
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from cachetools import LRUCache

from effort_router.core.identity import fingerprint, is_instruction, logged_name
from effort_router.core.messages import Body, Message
from effort_router.core.wire.api import SENT_BACK, Api
from effort_router.core.wire.bodies import encode
from effort_router.serving.names import Names

if TYPE_CHECKING:
    from effort_router.routers.learned.session import Session

K = TypeVar("K")
V = TypeVar("V")

# A token of a session's view is an int object and a place in two tuples.
BYTES_PER_TOKEN = 48
BYTES_PER_ENTRY = 2048


class NoHistory(Exception):
    """Part of the conversation is stored on the upstream, and the proxy has not seen it."""


@dataclass(frozen=True)
class Standing:
    """Where a conversation stood after a request. It is never changed, so retries and branches can start from it."""

    cached: dict[str, float]  # the prompt tokens, by level
    session: "Session | None"
    efforts: tuple[str, ...] = ()  # of the model's latest turns

    @property
    def size(self) -> int:
        tokens = len(self.session.choices[-1].ids) if self.session else 0
        return BYTES_PER_ENTRY + BYTES_PER_TOKEN * tokens


@dataclass(frozen=True)
class _Exchange:
    """What one stored Responses call added to its conversation."""

    previous: str | None
    depth: int
    messages: bytes  # JSON objects and the commas between them


@dataclass(frozen=True)
class Turn:
    """A request, placed in its conversation."""

    messages: list[Message]
    conversation: str  # its name, which sets its arm
    step: int
    key: bytes
    before: Standing | None
    characters: int


class Conversations:
    def __init__(self, room: int) -> None:
        # Those that have been continued are kept apart, or they would push out conversations that wait for a person.
        self._latest: LRUCache[bytes, Standing] = LRUCache(room * 3 // 8, lambda step: step.size)
        self._continued: LRUCache[bytes, Standing] = LRUCache(room // 8, lambda step: step.size)
        self._exchanges: LRUCache[str, _Exchange] = LRUCache(room * 3 // 8, lambda x: BYTES_PER_ENTRY + len(x.messages))
        self._names = Names(room // 8)

    @property
    def size(self) -> int:
        return int(self._latest.currsize + self._continued.currsize + self._exchanges.currsize) + self._names.size

    def recognise(self, api: Api, body: Body, label: str | None) -> Turn:
        """Finds the longest earlier request that this one extends. `label` is the caller's name for a conversation."""
        messages = self._whole(api, body)
        who = encode([label, body.get("user"), body.get("safety_identifier")])
        head = who + encode(body.get("tools"))
        digest, characters, earlier, prints = hashlib.sha256(head), len(head), [], []
        for message in messages:
            if message["role"] == "assistant":
                earlier.append(digest.digest())
            line = fingerprint(message).encode(errors="replace")
            digest.update(line + b"\xff")
            characters += len(line)
            if not is_instruction(message):
                prints.append(line)
        place = self._names.place(who, messages, prints)
        conversation = logged_name(label) if label else place.conversation
        before = next(filter(None, map(self._continue, reversed(earlier))), None)
        return Turn(messages, conversation, place.step, digest.digest(), before, characters)

    def remember(self, turn: Turn, step: Standing) -> None:
        _put(self._latest, turn.key, step)

    def forget_sessions(self) -> None:
        """A new router reads each conversation afresh. What the upstream has cached or stored still holds."""
        for steps in (self._latest, self._continued):
            steps.update({key: replace(step, session=None) for key, step in list(steps.items())})

    def remember_response(self, api: Api, request: Body, response: Body) -> None:
        """Keeps what this response's id will stand for in a later request, if the upstream keeps it too."""
        added, previous = api.stored(request, response), api.continues(request)
        if added is None or (previous and previous not in self._exchanges):
            return
        messages = encode([{key: each[key] for key in each if key not in SENT_BACK} for each in added])[1:-1]
        depth = self._exchanges[previous].depth + 1 if previous else 0
        _put(self._exchanges, response["id"], _Exchange(previous, depth, messages))

    def _continue(self, key: bytes) -> Standing | None:
        if step := self._latest.pop(key, None):
            _put(self._continued, key, step)
        return step or self._continued.get(key)

    def _whole(self, api: Api, body: Body) -> list[Message]:
        """The request's messages, with those that the upstream has stored put after the instructions."""
        if api.names_stored_items(body):
            raise NoHistory
        messages, previous = api.messages_in(body), api.continues(body)
        if not previous:
            return messages
        chain: list[_Exchange] = []
        while previous:
            exchange = self._exchanges.get(previous)
            # The depths disagree where an upstream has given one id to two responses.
            if exchange is None or (chain and exchange.depth != chain[-1].depth - 1):
                raise NoHistory
            chain.append(exchange)
            previous = exchange.previous
        history = json.loads(b"[%s]" % b",".join(each.messages for each in reversed(chain) if each.messages))
        instructions = list(takewhile(lambda message: message["role"] == "system", messages))
        return [*instructions, *history, *messages[len(instructions) :]]


def _put(cache: LRUCache[K, V], key: K, value: V) -> None:
    if cache.getsizeof(value) <= cache.maxsize:
        cache[key] = value
