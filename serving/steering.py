"""The proxy's policy: which level a request goes on at, and what is learned from its reply."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from effort_router.core.config.models import Level
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Counts
from effort_router.core.messages import Body
from effort_router.core.switching import PrefixCaches
from effort_router.core.wire import APIS
from effort_router.core.wire.api import UPDATE
from effort_router.core.wire.updates import update_in_force
from effort_router.core.wire.usage import counts_of, reported_usd
from effort_router.routers.learned.routing import Routing
from effort_router.serving.accounts import Accounts, Arm
from effort_router.serving.call import MISSHAPEN, Call
from effort_router.serving.changes import Changes
from effort_router.serving.conversations import Conversations, NoHistory, Standing, Turn
from effort_router.serving.router_thread import RouterThread
from effort_router.serving.setbacks import Setbacks, explanation, is_cut_off, is_refusal, kind_of, setback_in
from effort_router.serving.settings import MEGABYTE, Settings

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
        updates = routing.effort_updates if settings.effort_updates is None else settings.effort_updates
        self._changes = {api: Changes(api, levels, settings.model, baseline, updates) for api in APIS.values()}
        self._setbacks = Setbacks()
        self._asks_for_usage = True

    async def prepare(self, call: Call, label: str | None) -> None:
        """Gives `call` the body to send upstream."""
        entry, changes = call.entry, self._changes[call.api]
        self._place(call, label)
        entry.arm = arm_of(entry.conversation, self._share)
        if call.turn and entry.arm != "control" and not entry.fallback:
            await self._decide(call, call.turn)

        call.adds_usage = self._asks_for_usage and call.api.asking_for_usage(call.asked) is not None
        if entry.arm in ("control", "shadow") or entry.fallback == "own_update":
            changes.leave_alone(call)
            return
        changes.apply(call, entry.decided)
        if call.changed and (setback := self._setbacks.expected(kind_of(call))):
            entry.fallback = setback
            changes.leave_alone(call)
        elif call.changed:
            call.tried = kind_of(call)

    def _place(self, call: Call, label: str | None) -> None:
        """Finds the request's conversation, or else why the router cannot decide for it."""
        entry = call.entry
        entry.previous_response_id = _id(call.api.continues(call.asked))
        try:
            call.turn = self.conversations.recognise(call.api, call.asked, label)
            entry.conversation, entry.step = call.turn.conversation, call.turn.step
        except NoHistory:
            entry.fallback = "no_history"
        except MISSHAPEN:
            entry.fallback = "unreadable"
        with suppress(*MISSHAPEN):
            messages = call.turn.messages if call.turn else call.api.messages_in(call.asked)
            if any(UPDATE in message for message in messages):
                entry.fallback, call.own_update = "own_update", update_in_force(call.api, messages)

    async def _decide(self, call: Call, turn: Turn) -> None:
        entry = call.entry
        call.session = turn.before.session if turn.before else None
        try:
            session = call.session.fork() if call.session else self._start()
            decision, seconds = await self.thread.decide(session, turn.messages, self._caches(call, turn).lengths)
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

    def tries_again(self, call: Call, response: Body) -> bool:
        """Takes back a change that may have spoiled this reply, if there is one. The call is then to be sent again."""
        entry = call.entry
        if call.adds_usage and is_refusal(call, response):
            is_the_cause = any(name in str(response) for name in ("stream_options", "include_usage"))
            if is_the_cause:
                self._asks_for_usage = False
                self.accounts.say_once("The upstream refuses stream_options, so Chat streams have no cost.")
            if is_the_cause or not call.changed:
                call.adds_usage, entry.resent = False, True
                return True
        if not call.changed or (setback := setback_in(call, response)) is None:
            return False
        call.setback, call.excuse = setback, explanation(call, setback, response)
        entry.wasted_usd += self._usd(call, response) or 0
        entry.fallback, entry.resent = setback, True
        self._changes[call.api].leave_alone(call)
        return True

    def settle(self, call: Call, response: Body | None) -> None:
        """Books the call, once. It must come before the caller has the end of the reply, and so can ask again."""
        if call.settled:
            return
        entry, counts, call.settled = call.entry, Counts(), True
        accepted = entry.status is not None and entry.status < 300
        if response is not None:
            entry.ending = "answered" if accepted and not response.get("error") else "upstream_error"
            entry.response_id, entry.cut_off = _id(response.get("id")), is_cut_off(call, response)
            counts, entry.usd = counts_of(response), self._usd(call, response)
            entry.input_tokens, entry.cached_tokens = counts.input, counts.cached
            entry.output_tokens, entry.reasoning_tokens = counts.output, counts.reasoning
        if entry.wasted_usd:
            entry.usd = (entry.usd or 0) + entry.wasted_usd
        if entry.ending == "answered":
            self._learn_from(call)
        if call.turn and accepted:
            self._remember(call, call.turn, counts)
            if response and entry.ending == "answered":
                with suppress(*MISSHAPEN):
                    self.conversations.remember_response(call.api, call.asked, response)
        self.accounts.add(entry, call.body, response)

    def _learn_from(self, call: Call) -> None:
        """Only a request that works as it came shows that the fault was in the change."""
        if call.excuse:
            self.accounts.say_once(call.excuse)
        if call.tried is not None:
            self._setbacks.record(call.tried, call.setback)

    def _remember(self, call: Call, turn: Turn, counts: Counts) -> None:
        level, caches = call.level, self._caches(call, turn)
        # A shadow keeps the caches that its own decisions would have warmed.
        if call.entry.arm == "shadow" and call.entry.decided:
            level = self._routing.levels.index(call.entry.decided)
        has_no_cache = counts.input is not None and counts.cached is None  # so a switch has none to lose
        if level is not None and not has_no_cache:
            caches.use(level, counts.input or turn.characters / CHARACTERS_PER_TOKEN)
        self.conversations.remember(turn, Standing(tuple(caches.lengths), call.session, efforts=call.efforts))

    def _usd(self, call: Call, response: Body) -> float | None:
        if (charged := reported_usd(response)) is not None:
            return charged
        level = self._changes[call.api].levels.first_with_model_of(call.body) if call.level is None else call.level
        price, counts = self._prices[level], counts_of(response)
        return price.bill(counts).usd if price and counts.output is not None else None

    def _caches(self, call: Call, turn: Turn) -> PrefixCaches:
        """A router that was trained with updates had one cache for all levels only because of them."""
        always_shared = self._routing.shared_cache and not self._routing.effort_updates
        caches = PrefixCaches(len(self._prices), always_shared or self._changes[call.api].uses_updates(call))
        if turn.before:
            caches.lengths = list(turn.before.cached)
        return caches


def _id(value: object) -> str | None:
    return value[:256] if isinstance(value, str) else None
