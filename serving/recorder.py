"""The proxy without a router: each request goes on as it came, and is placed in its conversation and booked."""

import time
from collections.abc import Mapping
from contextlib import suppress

from effort_router.core.ledger import Counts, Price
from effort_router.core.llm.prices import listed_price
from effort_router.core.messages import Body
from effort_router.core.wire.api import UPDATE
from effort_router.core.wire.updates import update_in_force
from effort_router.core.wire.usage import counts_of, reported_usd
from effort_router.serving.access import CONVERSATION_HEADER
from effort_router.serving.accounts import Accounts
from effort_router.serving.call import MISSHAPEN, Call
from effort_router.serving.conversations import Conversations, NoHistory
from effort_router.serving.setbacks import is_cut_off, is_refusal


class Recorder:
    """`Steering` adds the router to it."""

    name: str | None = None  # of the router

    def __init__(self, conversations: Conversations, accounts: Accounts, price: Price | None = None) -> None:
        self.conversations = conversations
        self.accounts = accounts
        self._price = price
        self._asks_for_usage = True

    async def prepare(self, call: Call, headers: Mapping[str, str]) -> None:
        """Gives `call` the body to send upstream."""
        self._receive(call, headers)
        call.entry.arm, call.entry.model = "recorded", call.asked["model"]

    def _receive(self, call: Call, headers: Mapping[str, str]) -> None:
        """Finds the request's conversation, or else why a router could not decide for it."""
        entry = call.entry
        entry.previous_response_id = _id(call.api.continues(call.asked))
        call.adds_usage = self._asks_for_usage and call.api.asking_for_usage(call.asked) is not None
        try:
            call.turn = self.conversations.recognise(call.api, call.asked, headers.get(CONVERSATION_HEADER))
            entry.conversation, entry.step = call.turn.conversation, call.turn.step
        except NoHistory:
            entry.fallback = "no_history"
        except MISSHAPEN:
            entry.fallback = "unreadable"
        with suppress(*MISSHAPEN):
            messages = call.turn.messages if call.turn else call.api.messages_in(call.asked)
            if any(UPDATE in message for message in messages):
                entry.fallback, call.own_update = "own_update", update_in_force(call.api, messages)

    async def keeps_draft(self, call: Call, response: Body | None) -> bool:
        raise NotImplementedError("only a router asks for a draft")

    def tries_again(self, call: Call, response: Body) -> bool:
        """Takes back a change that may have spoiled this reply, if there is one. The call is then to be sent again."""
        if not (call.adds_usage and is_refusal(call, response)):
            return False
        is_the_cause = any(name in str(response) for name in ("stream_options", "include_usage"))
        if is_the_cause:
            self._asks_for_usage = False
            self.accounts.say_once("The upstream refuses stream_options, so Chat streams have no cost.")
        if is_the_cause or not call.changed:
            call.adds_usage, call.entry.resent = False, True
            return True
        return False

    def settle(self, call: Call, response: Body | None) -> None:
        """Books the call, once. It must come before the caller has the end of the reply, and so can ask again."""
        if call.settled:
            return
        entry, call.settled = call.entry, True
        entry.seconds = round(time.time() - entry.time, 4)
        counts = self._count(call, response)
        if response is not None:
            entry.ending = "answered" if call.is_accepted and not response.get("error") else "upstream_error"
            entry.response_id, entry.cut_off = _id(response.get("id")), is_cut_off(call, response)
        if call.turn and response and entry.ending == "answered":
            with suppress(*MISSHAPEN):
                self.conversations.remember_response(call.api, call.asked, response)
        self._close(call, response, counts)

    def _close(self, call: Call, response: Body | None, counts: Counts) -> None:
        self.accounts.add(call.entry, call.body, response)

    def _count(self, call: Call, response: Body | None, wasted: bool = False) -> Counts:
        """Adds the call that is under way to the request's bill, unless the upstream refused it."""
        counts = counts_of(response or {})
        was_refused = (call.entry.status or 0) >= 400
        if call.is_under_way and not was_refused:
            call.entry.add_call(counts, self._usd(call, response or {}, counts), wasted)
        call.is_under_way = False
        return counts

    def _usd(self, call: Call, response: Body, counts: Counts) -> float | None:
        if (charged := reported_usd(response)) is not None:
            return charged
        if counts.output is None or (price := self._price_of(call)) is None:
            return None
        return price.bill(counts).usd

    def _price_of(self, call: Call) -> Price | None:
        return self._price or listed_price(call.body["model"])


def _id(value: object) -> str | None:
    return value[:256] if isinstance(value, str) else None
