"""The name of a request's conversation, which sets its arm.

It is a digest of the opening, and so the same after a restart and on every replica. Memory only adds to that: it
follows a conversation whose opening changes, and learns which openings are examples that come before the task.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

from cachetools import LRUCache

from effort_router.core.identity import instructions_of, says_little, turns_of, without_clock
from effort_router.core.messages import Message, action_positions

BYTES_PER_CLUE = 400
TAIL_TURNS = 3
SHARED = b""  # in place of what follows an opening, once it has gone on in two ways

_steady = lru_cache(8)(without_clock)  # an agent sends the same instructions with every request


@dataclass(frozen=True, slots=True)
class Place:
    conversation: str
    step: int


class Names:
    def __init__(self, room: int) -> None:
        clues = max(room // BYTES_PER_CLUE, 8)
        self._places: LRUCache[bytes, Place | None] = LRUCache(clues * 3 // 4)  # None: several conversations have it
        self._follows: LRUCache[bytes, bytes] = LRUCache(clues // 4)

    @property
    def size(self) -> int:
        return BYTES_PER_CLUE * (len(self._places) + len(self._follows))

    def place(self, who: bytes, messages: list[Message], prints: list[bytes]) -> Place:
        """`who` is the caller's user, and `prints` has the fingerprint of each message but the instructions."""
        turns = turns_of(messages)
        asked = [at for at, turn in enumerate(turns) if turn["role"] != "assistant"]
        if not asked:
            raise ValueError("there is no user message")
        ends = [*(at for at in action_positions(turns) if at > asked[0]), len(turns)]  # of each request so far
        # Each clue is kept with the instructions and without, since an agent may rewrite its own as it goes.
        scopes = [_digest(who, _steady(instructions_of(messages)).encode(errors="replace")), _digest(who)]
        starts, bare_starts = (_starts(scope, prints, ends) for scope in scopes)

        def tails(end: int) -> list[bytes]:
            lengths = [n for n in range(min(end, TAIL_TURNS), 0, -1) if not says_little(turns[end - n : end])]
            return [_digest(scope, b"tail", *prints[end - n : end]) for n in lengths for scope in scopes]

        # Each clue comes with the number of steps since the request that left it, and the surest come first.
        clues = [(starts[-1], 0)]
        if len(ends) > 1:
            clues += [(starts[-2], 1), *((tail, 1) for tail in tails(ends[-2])), (bare_starts[-2], 1)]
            clues += [(start, steps) for steps, start in enumerate(reversed(starts[:-2]), start=2)]
        place = self._recall(clues) or self._by_opening(starts, [turns[end - 1] for end in ends])

        self._places[starts[-1]] = place
        for clue in (bare_starts[-1], *tails(len(turns))):
            known = self._places.get(clue, place)
            self._places[clue] = place if known and known.conversation == place.conversation else None
        return place

    def _recall(self, clues: list[tuple[bytes, int]]) -> Place | None:
        for clue, steps in clues:
            if known := self._places.get(clue):
                return Place(known.conversation, known.step + steps)
        return None

    def _by_opening(self, starts: list[bytes], last_turns: list[Message]) -> Place:
        """Answers that we never saw are a forgotten conversation's, or examples if other tasks follow them too."""
        first = 0
        for number in range(1, len(starts)):
            if last_turns[number]["role"] != "user":
                continue
            before, start = starts[number - 1], starts[number]
            if self._follows.setdefault(before, start) != start:
                self._follows[before], first = SHARED, number
        return Place(starts[first].hex()[:16], len(starts) - 1 - first)


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\xff".join(parts)).digest()


def _starts(scope: bytes, prints: list[bytes], ends: list[int]) -> list[bytes]:
    """A digest of the turns up to each end."""
    digests = []
    for start, end in zip([0, *ends], ends, strict=False):
        digests.append(scope := _digest(scope, *prints[start:end]))
    return digests
