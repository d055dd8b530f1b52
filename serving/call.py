"""A request on its way through the proxy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from effort_router.core.errors import UserError
from effort_router.core.messages import Body
from effort_router.core.wire.api import Api
from effort_router.serving.accounts import Entry
from effort_router.serving.conversations import Turn

if TYPE_CHECKING:
    from effort_router.routers.learned.session import Session

Setback = Literal["refused", "cut_off"]

# What reading a body of the wrong shape raises. Judging it is left to the upstream, or to the caller.
MISSHAPEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError, UserError)


@dataclass
class Call:
    api: Api
    entry: Entry
    asked: Body  # as it came
    body: Body  # at the level that it goes on at
    turn: Turn | None = None
    session: "Session | None" = None
    level: int | None = None
    own_update: str | None = None  # the effort that the caller has set inside the conversation
    changed: bool = False  # the proxy has set another level than the caller's
    lowered: bool = False  # and one that is known to think less
    adds_usage: bool = False  # the proxy asks for a stream's usage, and keeps it from the caller
    efforts: tuple[str, ...] = ()  # of each turn, where updates set them; "" for a turn that the proxy did not see
    tried: int | None = None  # the kind of request that its change made of it
    setback: Setback | None = None  # why it was sent again
    excuse: str | None = None  # and that in words
    settled: bool = False

    @property
    def to_send(self) -> Body:
        return (self.api.asking_for_usage(self.body) if self.adds_usage else None) or self.body
