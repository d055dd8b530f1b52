"""Requests that hold only their new turns, and name a stored response for the rest."""

from collections import defaultdict
from dataclasses import replace

from effort_router.core.messages import Message, Tool
from effort_router.envs.data.logs.chat import clean_messages
from effort_router.envs.data.logs.logged import MALFORMED, Logged


def with_stored_turns(found: list[Logged]) -> tuple[dict[int, Logged], int]:
    """Requests with their whole history, by their place in `found`, and the number whose history is not there.

    One that the next request simply extends is left out, so that a chain takes no more room than its log.
    """
    following = defaultdict(list)
    for position, each in enumerate(found):
        following[each.continues].append(position)
    first = following.pop(None, [])
    whole = {position: found[position] for position in first}
    orphans = len(found) - len(first)

    chain: list[Logged] = []
    waiting = [(position, 0) for position in first]
    while waiting:
        position, depth = waiting.pop()
        request = found[position]
        chain[depth:] = [request]
        onward = following.pop(request.response_id, [])
        waiting += [(each, depth + 1) for each in onward]
        if not depth:
            continue
        try:
            if len(onward) != 1 or _settings(found[onward[0]]) != _settings(request):
                whole[position] = _joined(chain)
        except MALFORMED:
            continue
        orphans -= 1
    return dict(sorted(whole.items())), orphans


def _instructions(request: Logged) -> list[Message]:
    return [message for message in request.messages if message["role"] == "system"]


def _settings(request: Logged) -> object:
    return _instructions(request), request.tools, request.params


def _joined(chain: list[Logged]) -> Logged:
    turns = [message for request in chain for message in request.messages if message["role"] != "system"]
    instructions = next(filter(None, map(_instructions, reversed(chain))), [])
    tools: list[Tool] = next((request.tools for request in reversed(chain) if request.tools), [])
    steered = any(request.steered for request in chain)
    return replace(chain[-1], messages=clean_messages(instructions + turns), tools=tools, steered=steered)
