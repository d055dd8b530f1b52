"""Which logged request each one continues, however the client cut its history in between."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, count

from effort_router.core.identity import (
    fingerprint,
    instructions_of,
    is_proxys_name,
    says_little,
    turns_of,
    without_clock,
)
from effort_router.core.messages import Message, action_positions
from effort_router.envs.data.logs.logged import Logged

MOST_CANDIDATES = 16  # a clue that more requests share tells nothing, and following it would take quadratic time
CLUE_TURNS = 8
SUMMARY_TURNS = 4  # a summary comes this early: perhaps after the task, and with an acknowledgement


@dataclass(eq=False, slots=True)
class Piece:
    """A request with its reply, or a line with a conversation so far. Equal turns have equal numbers."""

    logged: Logged
    position: int  # in the logs
    turns: list[Message]  # without the instructions
    numbers: list[int]
    prefixes: list[int]  # a number for each `turns[: n + 1]`
    calls: list[str | None]  # the id of the last call in each of those: trials of a task may differ in nothing else
    instructions: str  # without the clock
    owner: Hashable  # the task or conversation that the log says it is of, or None
    history_end: int  # how many turns there are up to the last answer in its history
    copies: list[Logged] = field(default_factory=list)  # itself among them
    parent: "Piece | None" = None
    known: int = 0  # how many of its first turns belong to earlier pieces
    is_cut: bool = False  # its history is not simply all that went before

    @property
    def request(self) -> Hashable:
        """The same for a request and its retries."""
        last = -2 if self.logged.answered and len(self.turns) > 1 else -1
        return self.owner, self.instructions, self.prefixes[last], self.calls[last]


def pieces_of(found: dict[int, Logged]) -> list[Piece]:
    """What is logged twice is one piece. A request that failed and was then answered is none."""
    turn_numbers: dict[str, int] = defaultdict(count().__next__)
    prefix_numbers: dict[tuple[int, int], int] = defaultdict(count().__next__)
    numbered: dict[int, int] = {}  # by identity, since requests share the turns that they repeat

    def number_of(turn: Message) -> int:
        if id(turn) not in numbered:
            numbered[id(turn)] = turn_numbers[fingerprint(turn)]
        return numbered[id(turn)]

    steady = cache(without_clock)
    pieces: dict[Hashable, Piece] = {}
    for (position, logged), owner in zip(found.items(), _owners(list(found.values())), strict=True):
        turns = turns_of(logged.messages)
        numbers = list(map(number_of, turns))
        prefixes = list(accumulate(numbers, lambda before, turn: prefix_numbers[before, turn], initial=-1))[1:]
        calls = list(_last_calls(turns))
        instructions = steady(instructions_of(logged.messages))
        history_end = max(action_positions(turns[:-1]), default=-1) + 1
        piece = Piece(logged, position, turns, numbers, prefixes, calls, instructions, owner, history_end)
        pieces.setdefault((owner, instructions, prefixes[-1], calls[-1], logged.success), piece).copies.append(logged)
    answered = {piece.request for piece in pieces.values() if piece.logged.answered}
    return [piece for piece in pieces.values() if piece.logged.answered or piece.request not in answered]


def _last_calls(turns: list[Message]) -> Iterator[str | None]:
    last = None
    for turn in turns:
        if turn.get("tool_calls"):
            last = turn["tool_calls"][0]["id"]
        yield last


def _owners(found: list[Logged]) -> Iterator[Hashable]:
    lines = Counter(str(each.task_id) for each in found if each.task_id is not None)
    for each in found:
        task = str(each.task_id) if lines[str(each.task_id)] > 1 else None  # an id that is used once may be the line's
        is_guess = is_proxys_name(each.conversation or "") and not each.reported
        name = None if is_guess else each.conversation
        yield (task, name) if task or name else None


def link(pieces: list[Piece]) -> None:
    """Gives each piece its parent. Where several fit equally well it gets none: a guess would mix conversations."""
    ends: dict[Hashable, list[Piece]] = defaultdict(list)
    for piece in pieces:
        for key in _end_keys(piece, len(piece.turns)):
            ends[key].append(piece)
    for piece in pieces:
        _link_whole(piece, ends)
    # A cut history may still begin like an early request, so all that lack the step just before them look further.
    _link_cut([x for x in pieces if x.history_end and not (x.parent and x.known >= x.history_end - 1)], pieces)
    _break_cycles(pieces)


def _end_keys(piece: Piece, length: int) -> list[Hashable]:
    """What a piece that ends after these turns is filed under, from the surest to the least sure."""
    prefix = piece.prefixes[length - 1]
    key = (prefix, piece.owner, piece.instructions, piece.calls[length - 1])
    return [key, key[:3], key[:2], key[:1]]


def _link_whole(piece: Piece, ends: dict[Hashable, list[Piece]]) -> None:
    """To the longest piece that this one begins with."""
    for length in range(len(piece.turns) - 1, 0, -1):
        if (piece.prefixes[length - 1],) not in ends:
            continue
        same, but_for_ids, *others = (ends.get(key, []) for key in _end_keys(piece, length))
        # Other instructions are another task, unless the turns tell the task or the log shows every request.
        asked = [turn for turn in piece.turns[:length] if turn["role"] == "user"]
        may_differ = piece.logged.answered or piece.owner or not says_little(asked)
        fits = (
            same
            or but_for_ids
            or next((x for x in others if may_differ and len(x) == 1 and _may_follow(piece, x[0])), [])
        )
        if fits:
            piece.parent = next((x for x in fits if x.logged.success == piece.logged.success), fits[0])
            piece.known = length
            return


def _link_cut(unsure: list[Piece], pieces: list[Piece]) -> None:
    """A parent ends with the last answer in the history, or just before it if the parent's reply was not logged."""
    lengths = {piece: [end for end in (piece.history_end, piece.history_end - 1) if end] for piece in unsure}
    wanted = {piece.numbers[end - 1] for piece in unsure for end in lengths[piece]}
    by_clue: dict[Hashable, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.numbers[-1] in wanted:
            for clue in _clues(piece, len(piece.turns)):
                by_clue[clue].append(piece)
    best = {}
    for piece in unsure:
        for end in lengths[piece]:
            if fits := _best_fits(piece, end, by_clue):
                best[piece] = end, fits
                break
    for piece, (end, fits) in best.items():
        # A log of only each conversation's last request has no cuts, but its conversations may share stock replies.
        fits = [x for x in fits if x.parent or x in best or not x.history_end or _only_drops(piece, end, x)]
        if len(fits) == 1 or (fits and not piece.parent):
            piece.parent = fits[0] if len(fits) == 1 else None
            piece.known, piece.is_cut = end, True


def _may_follow(piece: Piece, earlier: Piece) -> bool:
    return piece is not earlier and (None in (piece.owner, earlier.owner) or piece.owner == earlier.owner)


def _clues(piece: Piece, length: int) -> Iterator[Hashable]:
    """What a piece that ends with turn `length` may have in common with the history of the one after it."""
    reply = piece.numbers[length - 1]
    yield reply, "first turn", piece.numbers[0]
    yield reply, "call", piece.calls[length - 1]
    yield reply, "instructions", piece.instructions
    yield reply, "name", piece.owner, piece.logged.conversation
    for back in range(1, min(length, CLUE_TURNS) + 1):
        yield reply, back, piece.numbers[length - back]


def _best_fits(piece: Piece, end: int, by_clue: dict[Hashable, list[Piece]]) -> list[Piece]:
    """Of the pieces that end as this one's first `end` turns do."""
    sharing = (by_clue.get(clue, []) for clue in _clues(piece, end))
    candidates = dict.fromkeys(each for some in sharing if len(some) <= MOST_CANDIDATES for each in some)
    scores = {x: _score(piece, end, x) for x in candidates if _may_follow(piece, x) and _fits(piece, end, x)}
    highest = max(scores.values(), default=None)
    return [each for each, score in scores.items() if score == highest]


def _score(piece: Piece, end: int, earlier: Piece) -> tuple[int, ...]:
    history = piece.numbers[:end]
    in_place = sum(ours == theirs for ours, theirs in zip(reversed(history), reversed(earlier.numbers), strict=False))
    return (
        piece.logged.conversation == earlier.logged.conversation,
        piece.calls[end - 1] == earlier.calls[-1] is not None,
        len(set(history) & set(earlier.numbers)),
        in_place,
        piece.instructions == earlier.instructions,
    )


def _only_drops(piece: Piece, end: int, earlier: Piece) -> bool:
    """Whether this piece's history is the earlier piece with turns left out, as by a sliding window."""
    remaining = iter(earlier.numbers)
    return all(number in remaining for number in piece.numbers[:end])


def _fits(piece: Piece, end: int, earlier: Piece) -> bool:
    """Whether dropping, clearing or summing up turns of `earlier` could give this piece's history."""
    seen = set(earlier.numbers)
    if end < len(earlier.turns) and earlier.prefixes[end - 1] == piece.prefixes[end - 1]:
        return False  # both only open alike, as with few-shot examples
    same_instructions = piece.instructions == earlier.instructions
    new = [at for at in range(end) if piece.numbers[at] not in seen]
    kept = [piece.turns[at] for at in range(end) if piece.numbers[at] in seen]
    if not new:
        return (same_instructions and piece.logged.answered) or not says_little(kept)
    if all(piece.turns[at]["role"] == "tool" for at in new):
        return same_instructions or piece.logged.answered

    # A summary stands for turns that are gone. Otherwise the task and the assistant's words must be as they were.
    is_shorter = end <= len(earlier.turns) or len(action_positions(kept)) < len(action_positions(earlier.turns))
    is_summary = new[-1] < SUMMARY_TURNS and is_shorter and earlier.history_end > 0
    is_cleared = new[0] > 0 and all(piece.turns[at]["role"] != "assistant" for at in new)
    kept_after = [piece.turns[at] for at in range(new[0], end) if piece.numbers[at] in seen]
    return (is_summary or is_cleared) and not says_little(kept_after)


def _break_cycles(pieces: list[Piece]) -> None:
    """A window over turns that repeat can seem to follow from itself."""
    reached_from: dict[Piece, Piece] = {}
    for start in pieces:
        piece = start
        while piece not in reached_from and piece.parent:
            reached_from[piece] = start
            if reached_from.get(piece.parent) is start:
                piece.parent = None
            else:
                piece = piece.parent
