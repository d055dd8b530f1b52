"""Putting a request at a level, and taking that back."""

from contextlib import suppress

from effort_router.core.config.models import Level
from effort_router.core.messages import Body, action_positions
from effort_router.core.wire.api import Api
from effort_router.core.wire.levels import effort_of, in_one_spelling
from effort_router.core.wire.updates import can_update, why_no_updates, with_updates
from effort_router.serving.call import MISSHAPEN, Call
from effort_router.serving.conversations import Turn
from effort_router.serving.levels import Levels


class Changes:
    """For one API. Each method gives a call its body, and notes the level that it is then really at."""

    def __init__(self, api: Api, levels: list[Level], model: str, baseline: int, wants_updates: bool) -> None:
        self.levels = Levels(levels, model, baseline, api)
        self._names = [level.name for level in levels]
        self._updating = wants_updates and not why_no_updates(api, levels)

    def uses_updates(self, call: Call) -> bool:
        return self._updating and call.api.takes_updates(call.asked)

    def apply(self, call: Call, level: str | None) -> None:
        """With no level, the caller's own effort applies, or else the baseline."""
        levels = self.levels
        body = levels.fallback(call.asked) if level is None else levels.at(self._names.index(level), call.asked)
        call.body = body
        if call.turn and self.uses_updates(call):
            _set_by_update(call, call.turn)
        in_effect = in_one_spelling(body, call.efforts[-1] if call.efforts else None)
        self._note_level(call, in_effect)
        unchanged = levels.as_asked(call.asked)
        call.changed = call.body != unchanged
        call.lowered = call.changed and levels.thinks_less(in_effect, unchanged)

    def leave_alone(self, call: Call) -> None:
        call.body = self.levels.as_asked(call.asked)
        call.changed = call.entry.updated = False
        self._note_level(call, in_one_spelling(call.body, call.own_update))

        earlier = call.efforts[:-1]
        call.efforts = (*earlier, earlier[-1]) if any(earlier) else ()  # earlier updates keep their places
        # An update of ours that the upstream has stored would win over the caller's effort, so another undoes it.
        if call.entry.previous_response_id and len(set(earlier)) > 1 and (own := effort_of(call.body)):
            with suppress(*MISSHAPEN):
                call.body = with_updates(call.api, call.body, [own])
                call.efforts, call.entry.updated = (*earlier, own), True

    def _note_level(self, call: Call, in_effect: Body) -> None:
        """An update in a history that the proxy has not seen would win over the request's own effort."""
        call.level = None if call.entry.fallback == "no_history" else self.levels.find(in_effect)
        call.entry.level = None if call.level is None else self._names[call.level]
        call.entry.model = call.body["model"]


def _set_by_update(call: Call, turn: Turn) -> None:
    """Moves the request's effort into its conversation, where the earlier turns' updates go again too."""
    turns = len(action_positions(turn.messages))
    earlier = (turn.before and turn.before.efforts) or ("",) * turns
    earlier += earlier[-1:] * (turns - len(earlier))  # turns that did not pass through the proxy
    last = earlier[-1] if earlier else ""
    if not (effort := effort_of(call.body) or last):
        return
    if last and effort != last and not can_update(call.api, turn.messages):
        call.entry.fallback, effort = "tool_loop", last
    with suppress(*MISSHAPEN):
        call.body = with_updates(call.api, call.body, [*filter(None, earlier), effort])
        call.efforts, call.entry.updated = (*earlier, effort), True
