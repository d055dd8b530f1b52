"""Telling when the proxy's own change has spoiled a request, so that it can be sent again as it came."""

import re
from contextlib import suppress

from cachetools import TTLCache

from effort_router.core.messages import Body
from effort_router.core.thinking import thinking_length
from effort_router.core.wire.levels import effort_of
from effort_router.core.wire.obstacles import unroutable
from effort_router.core.wire.params import limit_of, value_at
from effort_router.core.wire.usage import used_up_limit
from effort_router.serving.call import MISSHAPEN, Call, Setback

REFUSALS = (400, 403, 404, 413, 422)
# A stream that is held back shows no reasoning as it comes, and a caller gives up on one that stays silent.
HOLD_SECONDS = 30
HOLD_UP_TO_TOKENS = 8192  # a higher limit is not used up in that time
# After this many setbacks in a row, requests of that kind are left alone for a while.
IN_A_ROW, LEFT_ALONE_SECONDS, KINDS = 3, 300, 1024


def is_refusal(call: Call, response: Body) -> bool:
    """A stream may begin in good order and refuse in its first event."""
    return call.entry.status in REFUSALS or (call.entry.status == 200 and bool(response.get("error")))


def is_cut_off(call: Call, response: Body) -> bool:
    """Some servers call a reply complete though it stopped at the limit."""
    with suppress(*MISSHAPEN):
        return call.api.turn_in(response)[1] == "length" or used_up_limit(call.body, response)
    return False


def setback_in(call: Call, response: Body) -> Setback | None:
    """What went wrong that might not have, had the request gone as it came."""
    if is_refusal(call, response):
        return "refused"
    with suppress(*MISSHAPEN):
        if is_cut_off(call, response):
            reply = call.api.read_reply(response)
            is_empty = not (reply.message["content"] or reply.message.get("tool_calls"))
            has_thought = reply.counts.reasoning or thinking_length(reply.message)
            return "cut_off" if is_empty or (has_thought and not call.lowered) else None
    return None


def is_held_back(call: Call) -> bool:
    """Whether a stream waits for its answer to begin, since none can be sent again once the caller has its start."""
    limit = limit_of(call.body)
    return call.changed and not call.lowered and limit is not None and limit <= HOLD_UP_TO_TOKENS


def explanation(call: Call, setback: Setback, response: Body) -> str:
    """The upstream's own words are left out, since they could quote the conversation."""
    level = f"level {call.entry.level}" if call.entry.level else f"effort {effort_of(call.body)}"
    if setback == "cut_off":
        return f"At {level} a reply used up the caller's token limit, so the request was sent again as it came."
    named = str(value_at(response, ("error", "param")))
    cause = f" for its {named}" if re.fullmatch(r"[a-z_.]{1,40}", named) else ""
    text = f"At {level} the upstream refused a request{cause}, so it was sent again as it came."
    with suppress(*MISSHAPEN):
        if reason := unroutable(call.api, call.asked, []):
            return f"{text} Such requests {reason}."
    return text


class Setbacks:
    """The kinds of request on which a level keeps failing. Trying it each time would double their calls."""

    def __init__(self) -> None:
        self._runs: TTLCache[int, list[Setback]] = TTLCache(KINDS, LEFT_ALONE_SECONDS)

    def expected(self, kind: int) -> Setback | None:
        run = self._runs.get(kind, [])
        return run[-1] if len(run) >= IN_A_ROW else None

    def record(self, kind: int, setback: Setback | None) -> None:
        run = self._runs.pop(kind, [])
        if setback:
            self._runs[kind] = [*run, setback][-IN_A_ROW:]


def kind_of(call: Call) -> int:
    """The level, which parameters are set, and the values that most often clash with a level."""
    names = frozenset(name for name, value in call.asked.items() if value is not None)
    return hash((call.api.name, call.level, names, limit_of(call.asked), str(call.asked.get("temperature"))))
