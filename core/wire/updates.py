"""Changing effort inside a conversation, which keeps its prefix cached.

The request's own effort stays that of the first turn. Each change is an update in the conversation, which wins over it,
and which every later request must send again in the same place.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from effort_router.core.messages import Body, Message
from effort_router.core.wire.api import UPDATE, Api, without
from effort_router.core.wire.levels import effort_of, in_one_spelling
from effort_router.core.wire.params import with_params

if TYPE_CHECKING:
    from effort_router.core.config.models import Level

NOT_WITH_TOOLS = "in this API an update cannot change the effort inside a tool loop"


def why_no_updates(api: Api, levels: Sequence["Level"]) -> str | None:
    """Why these levels cannot be set by updates in this API, if they cannot."""
    if not api.takes_updates({}):
        return f"{api.title} has no way to change effort inside a conversation"
    rest = [(level.model, without(in_one_spelling(level.params), "reasoning_effort")) for level in levels]
    efforts = [effort_of(level.params) for level in levels]
    if not all(efforts) or any(each != rest[0] for each in rest):
        return "an update sets only the effort, and the levels differ in more than that"
    if any("thinking" in api.named({"reasoning_effort": effort}) and effort == "none" for effort in efforts):
        return f"in {api.title} an update cannot turn thinking off"
    return None


def can_update(api: Api, messages: list[Message]) -> bool:
    """Whether an update would apply to the coming turn."""
    return api.updates_in_tool_loop or _speakers(messages)[-1:] == ["user"]


def with_updates(api: Api, request: Body, efforts: Sequence[str]) -> Body:
    """`request`, in which the model's latest turns were at `efforts`, with the coming turn's last."""
    request = api.thinking_as_in(request, with_params(request, api.named({"reasoning_effort": efforts[0]})))
    given = request[api.conversation_key]
    conversation = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    places = api.update_places({**request, api.conversation_key: conversation})
    at_first = None if api.continues(request) else efforts[0]  # a stored conversation may hold an update
    changes = list(zip([at_first, *efforts], efforts, strict=False))
    for place, (before, effort) in zip(reversed(places), reversed(changes), strict=False):
        if effort != before:
            conversation.insert(place, api.update(effort))
    return {**request, api.conversation_key: conversation}


def update_in_force(api: Api, messages: list[Message]) -> str | None:
    """The effort that the conversation's own updates set for the coming turn."""
    for at in reversed([at for at, message in enumerate(messages) if UPDATE in message]):
        if can_update(api, messages[:at]) or "user" in _speakers(messages[at:]):
            return str(messages[at][UPDATE])
    return None


def _speakers(messages: list[Message]) -> list[str]:
    return [message["role"] for message in messages if message["role"] not in ("system", "developer")]
