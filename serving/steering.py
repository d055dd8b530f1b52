"""The proxy's policy: which level a request goes on at, and what is learned from its reply."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from effort_router.core.config.models import Level
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Counts
from effort_router.core.messages import Body
from effort_router.core.switching import PrefixCaches
from effort_router.core.wire import APIS
from effort_router.core.wire.api import Api
from effort_router.core.wire.usage import counts_of
from effort_router.routers.learned.routing import Routing
from effort_router.serving.accounts import Accounts, Arm, Entry
from effort_router.serving.conversations import Conversations, NoHistory, Standing, Turn
from effort_router.serving.levels import Levels
from effort_router.serving.router_thread import RouterThread
from effort_router.serving.settings import MEGABYTE, Settings

if TYPE_CHECKING:
    from effort_router.routers.learned.session import Session

# For the cost of switching, where a reply reports no usage: a Chat stream does only when asked to.
CHARACTERS_PER_TOKEN = 4
# What reading a body of the wrong shape raises. Judging it is left to the upstream, or to the caller.
MISSHAPEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError, UserError)


@dataclass
class Call:
    """A request on its way through."""

    api: Api
    entry: Entry
    body: Body
    turn: Turn | None = None
    session: "Session | None" = None
    level: int | None = None


def arm_of(conversation: str | None, share: float) -> Arm:
    """Raising the share moves conversations into the routed arm and none out of it."""
    if share in (0, 1):
        return "routed" if share else "shadow"
    if conversation is None:
        return "unknown"
    return "routed" if int(conversation, 16) < share * 16 ** len(conversation) else "control"


class Steering:
    def __init__(
        self,
        start: Callable[[], "Session"],
        routing: Routing,
        levels: list[Level],
        thread: RouterThread,
        accounts: Accounts,
        settings: Settings,
    ) -> None:
        self.conversations = Conversations(int(settings.memory_mb * MEGABYTE))
        self.thread = thread
        self.accounts = accounts
        self._start = start
        self._routing = routing
        self._share = settings.share
        self._prices = [level.price for level in levels]
        baseline = routing.levels.index(routing.baseline)
        self._levels = {name: Levels(levels, settings.model, baseline, api) for name, api in APIS.items()}

    async def prepare(self, call: Call, label: str | None) -> None:
        """Gives `call` the body to send upstream."""
        entry, levels = call.entry, self._levels[call.entry.api]
        try:
            call.turn = self.conversations.recognise(call.api, call.body, label)
            entry.conversation, entry.step = call.turn.conversation, call.turn.step
        except NoHistory:
            entry.fallback = "no_history"
        except MISSHAPEN:
            entry.fallback = "unreadable"
        entry.arm = arm_of(entry.conversation, self._share)
        if call.turn and entry.arm != "control":
            await self._decide(call, call.turn)

        if entry.arm in ("control", "shadow"):
            call.body = levels.as_asked(call.body)
        elif entry.decided is None:
            call.body = levels.fallback(call.body)
        else:
            call.level = self._routing.levels.index(entry.decided)
            call.body = levels.at(call.level, call.body)
        if call.level is None:
            call.level = levels.find(call.body)
        entry.level = None if call.level is None else self._routing.levels[call.level]
        entry.model = call.body["model"]
        entry.previous_response_id = _id(call.api.continues(call.body))

    async def _decide(self, call: Call, turn: Turn) -> None:
        entry = call.entry
        call.session = turn.before.session if turn.before else None
        try:
            session = call.session.fork() if call.session else self._start()
            decision, seconds = await self.thread.decide(session, turn.messages, self._caches(turn).lengths)
        except TimeoutError:
            entry.fallback = "late"
            self.accounts.say_once("The router missed its --deadline, and a request went on without it.")
        except Exception as error:
            entry.fallback = "failed"
            # Another library's message could quote the conversation.
            reason = error if isinstance(error, Crash | UserError) else type(error).__name__
            self.accounts.say_once(f"The router failed ({reason}), and a request went on without it.")
        else:
            call.session = session.fork()  # without the earlier choice, which is no longer needed
            entry.decided, entry.scores = decision.level, decision.scores
            entry.router_usd, entry.router_ms = decision.usage.usd, round(1000 * seconds, 3)

    def settle(self, call: Call, response: Body | None) -> None:
        """Books the call. It must come before the caller has the end of the reply, and so can ask again."""
        entry, counts = call.entry, Counts()
        accepted = entry.status is not None and entry.status < 300
        if response is not None:
            entry.ending = "answered" if accepted and not response.get("error") else "upstream_error"
            entry.response_id = _id(response.get("id"))
            with suppress(*MISSHAPEN):
                counts = _checked(counts_of(response))
                self._bill(call, counts)
        if call.turn and accepted:
            # A shadow keeps the caches that its own decisions would have warmed.
            level = self._routing.levels.index(entry.decided) if entry.decided else call.level
            caches = self._caches(call.turn)
            if level is not None:
                caches.use(level, counts.input or call.turn.characters / CHARACTERS_PER_TOKEN)
            self.conversations.remember(call.turn, Standing(tuple(caches.lengths), call.session))
            if response and entry.ending == "answered":
                with suppress(*MISSHAPEN):
                    self.conversations.remember_response(call.api, call.body, response)
        self.accounts.add(entry, call.body, response)

    def _bill(self, call: Call, counts: Counts) -> None:
        entry = call.entry
        entry.input_tokens, entry.cached_tokens = counts.input, counts.cached
        entry.output_tokens, entry.reasoning_tokens = counts.output, counts.reasoning
        level = self._levels[entry.api].first_with(call.body["model"]) if call.level is None else call.level
        price = self._prices[level]
        entry.usd = price.bill(counts).usd if price else None

    def _caches(self, turn: Turn) -> PrefixCaches:
        caches = PrefixCaches(len(self._prices), self._routing.shared_cache)
        if turn.before:
            caches.lengths = list(turn.before.cached)
        return caches


def _id(value: object) -> str | None:
    return value[:256] if isinstance(value, str) else None


def _checked(counts: Counts) -> Counts:
    """Raises on a count that is no number, which would spoil every total that it joined."""
    if not all(0 <= (x or 0) < 1e12 for x in (counts.input, counts.cached, counts.output)):
        raise ValueError("a count is out of range")
    return counts
