"""One trajectory from a conversation's pieces, with each step once and a record of what it was sent."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from effort_router.core.identity import is_instruction
from effort_router.core.messages import Message, text_of
from effort_router.core.records import Sent, Trajectory
from effort_router.envs.data.logs.joining import children_of, outcome_of
from effort_router.envs.data.logs.links import Piece
from effort_router.envs.data.logs.logged import Logged


@dataclass(frozen=True)
class Assembled:
    trajectory: Trajectory  # with no task id yet
    task_id: object  # as the log gives it
    position: int  # of its last line in the logs
    replies: frozenset[int] = frozenset()  # the messages that were logged as a request's reply, and so are no examples


def whole(logged: Logged, position: int) -> Assembled:
    trajectory = Trajectory("", logged.success, logged.messages, logged.tools, logged.params, {}, logged.context)
    sent = dict(_differences(trajectory, {at: (request, request.messages) for at, request in logged.sent.items()}))
    trajectory = replace(trajectory, sent=sent, steered=logged.steered, ending=logged.ending)
    return Assembled(trajectory, logged.task_id, position, frozenset(logged.sent))


def assemble(pieces: list[Piece]) -> Assembled:
    messages: list[Message] = []
    sources: dict[int, tuple[Logged, list[Message]]] = {}  # each step's request and history
    context, replies = [], set()
    requests: set[Hashable] = set()
    is_cut = any(piece.is_cut for piece in pieces)
    runs = list(_runs(pieces))
    for run in runs:
        latest, places = run[-1].logged.messages, _places(run[-1])
        first_turn = run[0].known if run[0].parent else 0
        start = places[first_turn] if messages else 0
        offset = len(messages) - start
        messages += latest[start:]
        for piece in run:
            for turn in range(piece.known if piece.parent else 0, len(piece.turns)):
                if piece.turns[turn]["role"] != "assistant":
                    continue
                at = offset + places[turn]
                if piece.logged.answered and turn == len(piece.turns) - 1:
                    is_step = piece.request not in requests
                    requests.add(piece.request)
                    replies.add(at)
                else:
                    is_step = _is_unlogged_step(piece, turn, is_cut)
                if is_step:
                    sources[at] = _request_of(piece, turn)
                else:
                    context.append(at)

    last = runs[0][-1].logged
    offered = [piece.logged.tools for piece in pieces if piece.logged.tools]
    tools = last.tools or (offered[-1] if offered else [])
    steered = any(piece.logged.steered for piece in pieces)
    ending = next((piece.logged.ending for piece in reversed(pieces) if piece.logged.ending), None)
    trajectory = Trajectory("", outcome_of(pieces), messages, tools, last.params, {}, context, steered, ending)
    trajectory = replace(trajectory, sent=dict(_differences(trajectory, sources)))
    return Assembled(trajectory, last.task_id, runs[0][-1].position, frozenset(replies))


def _is_unlogged_step(piece: Piece, turn: int, client_cuts: bool) -> bool:
    """Whether an answer that only a later history shows can be replayed."""
    if turn < piece.known:
        return False
    if not piece.logged.answered:  # the log keeps no replies apart
        return True
    if piece.parent is None:  # nothing shows what a client that cuts its history sent before the log begins
        return not client_cuts
    broke_off = turn == piece.known and piece.parent.turns[-1]["role"] != "assistant"
    return not broke_off


def _runs(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Chains in which each piece holds the whole of the one before it, so that the last has all their turns."""
    children = children_of(pieces)
    waiting = children[None][::-1]
    while waiting:
        run = [waiting.pop()]
        while following := children[run[-1]]:
            plain = next((child for child in following if not child.is_cut), None)
            waiting += [child for child in reversed(following) if child is not plain]
            if plain is None:
                break
            run.append(plain)
        yield run


def _places(piece: Piece) -> list[int]:
    """Where each turn is among the piece's messages, and then where they end."""
    messages = piece.logged.messages
    return [*(at for at, message in enumerate(messages) if not is_instruction(message)), len(messages)]


def _request_of(piece: Piece, turn: int) -> tuple[Logged, list[Message]]:
    """The request that this turn answered, and its history."""
    parent, messages = piece.parent, piece.logged.messages
    if parent and turn == piece.known and parent.turns[-1]["role"] != "assistant":  # logged without its reply
        return parent.logged, parent.logged.messages
    return piece.logged, messages[: _places(piece)[turn]]


def _differences(
    trajectory: Trajectory, sources: dict[int, tuple[Logged, list[Message]]]
) -> Iterator[tuple[int, Sent]]:
    messages = trajectory.messages
    places = {_rough_key(message): at for at, message in enumerate(messages)}

    def shortened(message: Message) -> int | Message:
        at = places.get(_rough_key(message))
        return at if at is not None and messages[at] == message else message

    for at, (logged, history) in sources.items():
        # A step that called a tool was offered it, though the log may hold the schemas only once.
        same_tools = logged.tools == trajectory.tools or (not logged.tools and messages[at].get("tool_calls"))
        sent = Sent(
            None if history == messages[:at] else list(map(shortened, history)),
            None if same_tools else logged.tools,
            None if logged.params == trajectory.params else logged.params,
        )
        if sent != Sent():
            yield at, sent


def _rough_key(message: Message) -> Hashable:
    calls = message.get("tool_calls")
    return message["role"], text_of(message), calls[0]["id"] if calls else message.get("tool_call_id")
