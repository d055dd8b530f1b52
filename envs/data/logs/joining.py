"""From logged requests to conversations: retries are dropped, branches joined and shared openings told apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from effort_router.core.identity import is_proxys_name, says_little
from effort_router.core.messages import text_of
from effort_router.envs.data.logs.links import Piece, link, pieces_of
from effort_router.envs.data.logs.logged import Logged
from effort_router.envs.data.logs.openings import MANY_WAYS

Children = dict[Piece | None, list[Piece]]

QUOTED_CHARACTERS = 80  # a reply this long that opens another conversation is a summary of its own


def join(found: dict[int, Logged]) -> list[list[Piece]]:
    """Each conversation's pieces, a parent before its children. `found` is by place in the logs."""
    pieces = pieces_of(found)
    link(pieces)
    pieces = _without_retries(pieces)
    children = children_of(pieces)
    forks = _shared_openings(pieces, children)

    # Each way on from a shared opening is a conversation, and takes one logged copy of that opening with it.
    heads = [piece for piece in pieces if piece.parent is None or piece.parent in forks]
    trees = [list(_below(head, children, forks)) for head in heads]
    trees = [tree for tree in trees if not all(children[piece] for piece in tree)]
    own = {piece for tree in trees for piece in tree}
    spare = {piece: piece.copies[piece in own :] for piece in pieces}
    parents = {piece: piece.parent for piece in pieces}
    return _reunited([_take_opening(tree[0], parents, spare) + tree for tree in trees])


def children_of(pieces: Iterable[Piece]) -> Children:
    children: Children = defaultdict(list)
    for piece in pieces:
        children[piece.parent].append(piece)
    return children


def _by_request(pieces: list[Piece]) -> Iterable[list[Piece]]:
    tries = defaultdict(list)
    for piece in pieces:
        tries[piece.request].append(piece)
    return tries.values()


def _without_retries(pieces: list[Piece]) -> list[Piece]:
    """Of one request's replies, those that the client went on with, or else the last of each outcome."""
    children = children_of(pieces)
    kept: set[Piece] = set()
    for tries in _by_request(pieces):
        continued = [piece for piece in tries if children[piece]]
        kept.update(continued or {piece.logged.success: piece for piece in tries}.values())
    return [piece for piece in pieces if piece in kept]


def _shared_openings(pieces: list[Piece], children: Children) -> set[Piece]:
    """The pieces after which different conversations part, as opposed to branches of one."""
    outcomes: dict[Piece, set[bool]] = defaultdict(set)
    for leaf in pieces:
        piece, success = leaf if not children[leaf] else None, leaf.logged.success
        while piece and success is not None and success not in outcomes[piece]:
            outcomes[piece].add(success)
            piece = piece.parent

    forks: set[Piece] = set()
    for tries in _by_request(pieces):
        ways = len({child.request for piece in tries for child in children[piece]})
        if ways < 2:
            continue
        asked = [turn for turn in tries[0].turns if turn["role"] != "assistant" or turn.get("tool_calls")]
        is_repeated = sum(len(piece.copies) for piece in tries) > 1 or not tries[0].logged.answered
        is_scripted = not tries[0].history_end and len(tries[0].copies) > 1  # word for word, from the start
        signs = (says_little(asked) or is_scripted) + is_repeated + (ways > 2)
        if signs >= 2 or ways >= MANY_WAYS or len(set().union(*(outcomes[piece] for piece in tries))) > 1:
            forks.update(tries)
    return forks


def _below(head: Piece, children: Children, forks: set[Piece]) -> Iterator[Piece]:
    waiting = [head]
    while waiting:
        yield (piece := waiting.pop())
        if piece not in forks:
            waiting += reversed(children[piece])


def _take_opening(head: Piece, parents: dict[Piece, Piece | None], spare: dict[Piece, list[Logged]]) -> list[Piece]:
    """Copies of the pieces before `head`, as far back as the log has any left."""
    taken, first, above = [], head, parents[head]
    while above and spare[above]:
        first.parent = replace(above, logged=replace(spare[above].pop(), steered=head.logged.steered))
        first, above = first.parent, parents[above]
        taken.append(first)
    if above:
        first.parent, first.is_cut = None, True
    return taken[::-1]


def _reunited(trees: list[list[Piece]]) -> list[list[Piece]]:
    """Joins what shares no history, but is one conversation all the same."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(range(len(trees)))
    for numbers in (*_retried(trees), *_named_alike(trees), *_summed_up(trees)):
        if len({outcome_of(trees[number]) for number in numbers} - {None}) < 2:
            for number in numbers:
                joined.merge(numbers[0], number)
    return [[piece for number in sorted(numbers) for piece in trees[number]] for numbers in joined.subsets()]


def outcome_of(pieces: list[Piece]) -> bool | None:
    """The last that is known, since a line for each step may count the early ones as failures."""
    return next((piece.logged.success for piece in reversed(pieces) if piece.logged.success is not None), None)


def _retried(trees: list[list[Piece]]) -> Iterable[list[int]]:
    """A first request that got two replies, with both of which the client went on."""
    tries = defaultdict(list)
    for number, (first, *_) in enumerate(trees):
        if first.logged is first.copies[0]:  # the copy of a shared opening is no retry
            tries[first.request].append(number)
    return tries.values()


def _named_alike(trees: list[list[Piece]]) -> Iterator[list[int]]:
    named: dict[Hashable, list[int]] = defaultdict(list)
    for number, tree in enumerate(trees):
        for name in {piece.logged.conversation for piece in tree} - {None}:
            named[name, tree[-1].owner].append(number)
    for numbers in named.values():
        firsts = [trees[number][0] for number in numbers]
        is_callers = any(x.logged.conversation and not is_proxys_name(x.logged.conversation) for x in firsts)
        # The proxy gives different openings one name only if the caller named the conversation, or it followed it.
        openings = {next((text_of(x) for x in each.turns if x["role"] == "user"), "") for each in firsts}
        if is_callers or len(openings) > 1:
            yield numbers


def _summed_up(trees: list[list[Piece]]) -> Iterator[list[int]]:
    """A conversation whose last reply is quoted in the opening of one other: the client started over from it."""
    replies = defaultdict(list)
    for number, tree in enumerate(trees):
        reply = text_of(tree[-1].turns[-1]).strip()
        if tree[-1].logged.answered and len(reply) >= QUOTED_CHARACTERS:
            replies[_line_ends(reply)[-1]].append((number, reply))
    quoted_by = defaultdict(set)
    for number, tree in enumerate(trees):
        opening = "\n".join(map(text_of, takewhile(lambda x: x["role"] != "assistant", tree[0].logged.messages)))
        for writers in (replies.get(end, []) for end in _line_ends(opening)):
            if len(writers) == 1 and writers[0][1] in opening:
                quoted_by[writers[0][0]].add(number)
    return ([writer, *readers] for writer, readers in quoted_by.items() if len(readers) == 1)


def _line_ends(text: str) -> list[str]:
    return [line.strip()[-QUOTED_CHARACTERS // 2 :] for line in text.splitlines()]
