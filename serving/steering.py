"""The proxy with a router: which level a request goes on at, and what is learned from its reply."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from effort_router.core.episode import Decision
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Counts, Price
from effort_router.core.messages import Body
from effort_router.core.switching import PrefixCaches
from effort_router.core.wire import APIS
from effort_router.serving.accounts import Accounts
from effort_router.serving.call import Call
from effort_router.serving.changes import Changes
from effort_router.serving.conversations import Conversations, Standing, Turn
from effort_router.serving.drafts import draft_in, may_be_drafted
from effort_router.serving.entry import Arm
from effort_router.serving.loading import Loaded
from effort_router.serving.recorder import Recorder
from effort_router.serving.router_thread import RouterThread
from effort_router.serving.setbacks import Setbacks, explanation, kind_of, setback_in
from effort_router.serving.settings import Settings

if TYPE_CHECKING:
    from effort_router.routers.learned.session import Session

# For the cost of switching, where a reply reports no usage.
CHARACTERS_PER_TOKEN = 4


def arm_of(conversation: str | None, share: float) -> Arm:
    """Raising the share moves conversations into the routed arm and none out of it."""
    if share in (0, 1):
        return "routed" if share else "shadow"
    if conversation is None:
        return "unknown"
    return "routed" if int(conversation, 16) < share * 16 ** len(conversation) else "control"


class Steering(Recorder):
    def __init__(
        self, conversations: Conversations, accounts: Accounts, loaded: Loaded, thread: RouterThread, settings: Settings
    ) -> None:
        super().__init__(conversations, accounts)
        assert settings.model
        self.name = loaded.name
        self.is_replaced = False  # it then only finishes the requests that it has begun
        self._loaded, self._thread, self._share = loaded, thread, settings.share
        self._routing = routing = loaded.routing
        baseline = routing.levels.index(routing.baseline)
        updates = routing.effort_updates if settings.effort_updates is None else settings.effort_updates
        self._changes = {api: Changes(api, loaded.levels, settings.model, baseline, updates) for api in APIS.values()}
        self._setbacks = Setbacks()

    async def prepare(self, call: Call, headers: Mapping[str, str]) -> None:
        entry, changes = call.entry, self._changes[call.api]
        self._receive(call, headers)
        entry.router, entry.share = self.name, self._share
        entry.arm = arm_of(entry.conversation, self._share)
        if turn := call.turn:
            call.caches = self._caches(call, turn)
            call.session = turn.before.session if turn.before else None
            if entry.arm == "shadow" and not entry.fallback:
                call.deciding = self._thread.in_background(self._decide(call, turn, drafts=False))
            elif entry.arm == "routed" and not entry.fallback:
                await self._decide(call, turn, may_be_drafted(call, headers))

        if entry.arm in ("control", "shadow") or entry.fallback == "own_update":
            changes.leave_alone(call)
        elif not (entry.try_first and self._makes_draft(call, entry.try_first)):
            self._put_at(call, entry.decided)

    def _put_at(self, call: Call, level: str | None) -> None:
        changes = self._changes[call.api]
        if level is None and call.entry.fallback in ("late", "failed"):
            level = self._loaded.fallback
        changes.apply(call, level)
        if call.changed and (setback := self._setbacks.expected(kind_of(call))):
            call.entry.fallback = setback
            changes.leave_alone(call)
        elif call.changed:
            call.tried[kind_of(call)] = None

    def _makes_draft(self, call: Call, level: str) -> bool:
        """Puts the request at the draft's level, unless that cannot be set now or keeps failing."""
        self._changes[call.api].apply(call, level)
        call.is_draft = call.entry.level == level and not self._setbacks.expected(kind_of(call))
        call.entry.fallback = None
        return call.is_draft

    async def _decide(self, call: Call, turn: Turn, drafts: bool) -> None:
        """A conversation that once could not be drafted goes on without drafts, at the point proven for that."""
        cached = list(call.caches.lengths)

        def question(session: "Session") -> Awaitable[Decision]:
            return (session if drafts else session.without_drafts()).decide(turn.messages, cached)

        if decision := await self._ask(call, question):
            call.entry.try_first = decision.try_first

    async def keeps_draft(self, call: Call, response: Body | None) -> bool:
        """If not, the call is ready to be sent again. `response` is None where no whole reply came."""
        entry, kind = call.entry, kind_of(call)
        entry.draft, call.is_draft = "failed", False
        try:
            if response is not None:
                call.tried[kind] = setback_in(call, response)
            if draft := draft_in(call, response):
                entry.draft = "rejected"
                await self._ask(call, lambda session: session.judge(draft))  # if it is late, the decision stands
                if entry.decided == draft.level:
                    entry.draft = "kept"
        finally:  # the draft is paid for even if the caller has left
            if entry.draft != "kept":
                self._waste(call, response)
        if entry.draft != "kept":
            self._put_at(call, entry.decided)
        return entry.draft == "kept"

    async def _ask(self, call: Call, question: Callable[["Session"], Awaitable[Decision]]) -> Decision | None:
        """Has the router go on from the call's session, and notes its answer or why there is none."""
        entry = call.entry
        try:
            session = call.session.fork() if call.session else self._loaded.start()
            decision, seconds = await self._thread.run(lambda: question(session), self._loaded.deadline)
        except TimeoutError:
            entry.fallback = "late"
            self.accounts.say_once("The router missed its --deadline, and a request went on without it.")
            return None
        except Exception as error:
            entry.fallback = "failed"
            # Another library's message could quote the conversation.
            reason = error if isinstance(error, Crash | UserError) else type(error).__name__
            self.accounts.say_once(f"The router failed ({reason}), and a request went on without it.")
            return None
        call.session = session.fork()  # without the earlier choice, which is no longer needed
        entry.decided, entry.scores = decision.level, decision.scores
        entry.add_router_work(decision.usage.usd, seconds)
        return decision

    def tries_again(self, call: Call, response: Body) -> bool:
        if super().tries_again(call, response):
            return True
        if not call.changed or (setback := setback_in(call, response)) is None:
            return False
        call.tried[kind_of(call)], call.excuse = setback, explanation(call, setback, response)
        self._waste(call, response)
        call.entry.fallback, call.entry.resent = setback, True
        self._changes[call.api].leave_alone(call)
        return True

    def _waste(self, call: Call, response: Body | None) -> None:
        """Books a reply that the caller will not see. It has still warmed its level's cache."""
        counts = self._count(call, response, wasted=True)
        if counts.input is not None:
            self._warm(call, call.level, counts)
        call.entry.status = None

    def _close(self, call: Call, response: Body | None, counts: Counts) -> None:
        entry = call.entry
        if call.is_draft:  # the caller left while it was being made
            entry.draft = "failed"
        if entry.ending == "answered":  # only a request that works in the end shows that the fault was in the change
            for kind, setback in call.tried.items():
                self._setbacks.record(kind, setback)
            if call.excuse:
                self.accounts.say_once(call.excuse)

        def finish(_: asyncio.Task[None] | None = None) -> None:
            if call.turn and call.is_accepted:
                self._remember(call, call.turn, counts)
            self.accounts.add(entry, call.body, response)

        if call.deciding and not call.deciding.done():
            call.deciding.add_done_callback(finish)
        else:
            finish()

    def _remember(self, call: Call, turn: Turn, counts: Counts) -> None:
        level = call.level
        # A shadow keeps the caches that its own decisions would have warmed.
        if call.entry.arm == "shadow" and call.entry.decided:
            level = self._routing.levels.index(call.entry.decided)
        self._warm(call, level, counts)
        cached = dict(zip(self._routing.levels, call.caches.lengths, strict=True))
        session = None if self.is_replaced else call.session
        self.conversations.remember(turn, Standing(cached, session, call.efforts))

    def _warm(self, call: Call, level: int | None, counts: Counts) -> None:
        has_no_cache = counts.input is not None and counts.cached is None  # so a switch has none to lose
        if call.turn and level is not None and not has_no_cache:
            call.caches.use(level, counts.input or call.turn.characters / CHARACTERS_PER_TOKEN)

    def _price_of(self, call: Call) -> Price | None:
        level = self._changes[call.api].levels.first_with_model_of(call.body) if call.level is None else call.level
        return self._loaded.levels[level].price

    def _caches(self, call: Call, turn: Turn) -> PrefixCaches:
        """A router that was trained with updates had one cache for all levels only because of them."""
        names = self._routing.levels
        always_shared = self._routing.shared_cache and not self._routing.effort_updates
        caches = PrefixCaches(len(names), always_shared or self._changes[call.api].uses_updates(call))
        if turn.before:
            caches.lengths = [turn.before.cached.get(name, 0.0) for name in names]
        return caches
