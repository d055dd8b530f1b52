"""A request on its way through the proxy."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from effort_router.core.errors import UserError
from effort_router.core.messages import Body
from effort_router.core.switching import PrefixCaches
from effort_router.core.wire.api import Api
from effort_router.serving.conversations import Turn
from effort_router.serving.entry import Entry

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
    deciding: asyncio.Task[None] | None = None  # a shadow's decision, which the request does not wait for
    caches: PrefixCaches = field(default_factory=lambda: PrefixCaches(0, False))
    level: int | None = None
    is_draft: bool = False  # the router is to judge the reply before the caller sees any of it
    is_under_way: bool = False  # it has been sent upstream, and not yet counted
    own_update: str | None = None  # the effort that the caller has set inside the conversation
    changed: bool = False  # the proxy has set another level than the caller's
    lowered: bool = False  # and one that is known to think less
    adds_usage: bool = False  # the proxy asks for a stream's usage, and keeps it from the caller
    efforts: tuple[str, ...] = ()  # of each turn, where updates set them; "" for a turn that the proxy did not see
    tried: dict[int, Setback | None] = field(default_factory=dict)  # each kind of request that a change made of it
    excuse: str | None = None  # why it was sent again
    settled: bool = False

    @property
    def is_accepted(self) -> bool:
        return self.entry.status is not None and self.entry.status < 300

    @property
    def to_send(self) -> Body:
        return (self.api.asking_for_usage(self.body) if self.adds_usage else None) or self.body
