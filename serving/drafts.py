"""Which requests may be tried at a cheap level first, and which replies are fit to be judged."""

from collections.abc import Mapping
from contextlib import suppress

from effort_router.core.messages import Body
from effort_router.core.records import Draft
from effort_router.core.wire.effects import has_effects
from effort_router.serving.call import MISSHAPEN, Call
from effort_router.serving.setbacks import is_cut_off


def may_be_drafted(call: Call, headers: Mapping[str, str]) -> bool:
    """A second call with the same idempotency key would get the draft again, and several choices have no one draft."""
    with suppress(*MISSHAPEN):
        return not (has_effects(call.asked) or "Idempotency-Key" in headers or call.asked.get("n") not in (None, 1))
    return False


def draft_in(call: Call, response: Body | None) -> Draft | None:
    """None unless the reply is one that the caller could be given."""
    if response is None or not call.is_accepted or response.get("error") or is_cut_off(call, response):
        return None
    with suppress(*MISSHAPEN):
        reply = call.api.read_reply(response)
        if call.entry.level and not reply.lost:
            return Draft(call.entry.level, reply.message, reply.counts.output)
    return None
