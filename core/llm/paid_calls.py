"""Calls to model servers: answered from the cache if they can be, else within the budget and retried.

A failure may be the server's or the request's. So nothing more is sent until the server has answered a probe, which
costs next to nothing: an outage then puts in doubt only the calls that were in flight when it began.
"""

import asyncio
import random
import re
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count

from effort_router.core.config.models import NEEDS_BUDGET, Endpoint
from effort_router.core.errors import Crash, TooLong, UserError
from effort_router.core.ledger import Price
from effort_router.core.llm.advice import describe, explain
from effort_router.core.llm.budget import LEAST_OUTPUT_TOKENS, Hold, OverBudget, Worst, limits_in
from effort_router.core.llm.call_cache import Spending
from effort_router.core.llm.client import Request, request_body
from effort_router.core.llm.prices import is_sold
from effort_router.core.llm.run_calls import Paid, RunCalls
from effort_router.core.llm.saved_calls import key_of
from effort_router.core.llm.transport import CallFailed, HttpTransport
from effort_router.core.messages import Body
from effort_router.core.progress import note
from effort_router.core.wire import reply_to
from effort_router.core.wire.api import Reply
from effort_router.core.wire.params import value_at
from effort_router.core.wire.usage import reported_usd

FIRST_WAIT, LONGEST_WAIT = 0.25, 60.0  # seconds; ten waits come to about three minutes
LONGEST_RETRY_AFTER = 900.0
PROBE = [{"role": "user", "content": "Reply with OK."}]
WRONG_ADDRESS_PROBES = 2  # for a server that has never accepted a connection
CONTEXT_FULL = re.compile(r"context.(length|size|window)|max_model_len|maximum model length|prompt is too long", re.I)


@dataclass
class ServerClient:
    endpoint: Endpoint
    transport: HttpTransport
    calls: RunCalls
    _probing: asyncio.Task[None] | None = None  # nothing else is sent while this is set
    _answered: set[str | None] = field(default_factory=set)  # the names of the levels that have had a reply

    async def complete(self, request: Request) -> Reply:
        """Raises `Crash` if this request alone cannot be answered, and `UserError` if the run cannot go on."""
        body, in_flight = request_body(self.endpoint, request), self.calls.in_flight
        if not (paid := self.calls.saved.find(self.endpoint, body, request.seed)):
            key = key_of(self.endpoint.base_url, body, request.seed)
            if key not in in_flight:
                in_flight[key] = asyncio.create_task(self._fetch(request, key))
                in_flight[key].add_done_callback(lambda _: in_flight.pop(key))
            paid = await asyncio.shield(in_flight[key])  # an interrupted run still keeps the reply
        reply, usd = paid
        self.calls.worth_usd += usd
        if reply.lost:
            raise Crash(reply.lost)
        if reply.counts.output is None:
            raise UserError(f"{self.endpoint.url} reports no token usage, so its calls cannot be priced")
        return reply

    async def _fetch(self, request: Request, key: bytes) -> Paid:
        try:
            return await self._retrying(request, key)
        except CallFailed as failure:
            if failure.kind == "refused":
                await self._check_settings(request)
            elif failure.kind != "lost":
                raise self._error(failure) from None
            # The server answers a trivial request, so the fault is in this one.
            lost = TooLong if CONTEXT_FULL.search(failure.said) else Crash
            raise lost(describe(failure, self.endpoint, self.calls.private)) from None

    async def _check_settings(self, refused: Request) -> None:
        """Stops the run if a trivial request with the same settings is refused too."""
        trivial = replace(refused, messages=PROBE, seed=0, earlier=())
        body = request_body(self.endpoint, trivial)
        if not self.calls.saved.find(self.endpoint, body, 0):
            try:
                await self._retrying(trivial, key_of(self.endpoint.base_url, body, 0))
            except CallFailed as failure:
                raise self._error(failure) from None

    async def _retrying(self, request: Request, key: bytes) -> Paid:
        tries = 0
        while True:
            try:
                return await self._send(request, key)
            except CallFailed as failure:
                if failure.kind in ("refused", "denied", "unpaid"):
                    raise
                if failure.kind != "limited":
                    self._probing = self._probing or asyncio.create_task(self._probe(request, failure))
                    await asyncio.shield(self._probing)
                tries += 1
                if tries > self.endpoint.retries:
                    raise
                await self.calls.sleep(self._wait(tries, failure))

    async def _probe(self, failed: Request, failure: CallFailed) -> None:
        """Returns once the server answers. If it never does, every later call gets this task's error."""
        probe = Request(PROBE, 0, failed.level)
        await self.calls.sleep(self._wait(1, failure))
        for tries in count(1):
            try:
                await self._send(probe, None)
                break
            except OverBudget:  # a purchase goes on after it has reached a share of the budget
                self._probing = None
                raise
            except CallFailed as again:
                if again.kind == "refused":  # only a server that is up can object to so low a limit
                    break
                never_reached = again.reason.startswith("no connection") and not self._answered
                wrong_address = never_reached and tries >= WRONG_ADDRESS_PROBES
                if wrong_address or tries > self.endpoint.retries or again.kind in ("denied", "unpaid"):
                    raise self._error(again) from None
                if tries == 2:
                    note(f"{self.endpoint.url} is down ({again.reason}). Only probes are sent until it is back.")
                await self.calls.sleep(self._wait(tries, again))
        if tries > 2:
            note(f"{self.endpoint.url} is back.")
        self._probing = None

    def _wait(self, tries: int, failure: CallFailed) -> float:
        asked = failure.retry_after or 0
        if asked > LONGEST_RETRY_AFTER:
            raise self._error(replace(failure, reason=f"{failure.reason}, retry in {asked:,.0f} s"))
        return max(asked, min(FIRST_WAIT * 2 ** min(tries - 1, 20), LONGEST_WAIT) * random.uniform(0.75, 1))

    async def _send(self, request: Request, key: bytes | None) -> Paid:
        """One try, once the server is up, a slot is free and the money is set aside. A probe has no key."""
        calls, is_probe = self.calls, key is None
        body, price = request_body(self.endpoint, request), self.endpoint.price_of(request.level)
        if calls.budget.limit is None and self.endpoint.is_paid(request.level):
            raise UserError(f"{body['model']} at {self.endpoint.url} {NEEDS_BUDGET}")
        self.transport.connect()
        if is_probe:
            body = _limited(body, LEAST_OUTPUT_TOKENS)
        else:
            calls.saved.note_limits(body)
        while True:
            if self._probing and not is_probe:
                await asyncio.shield(self._probing)
            async with nullcontext() if is_probe else calls.slots:
                calls.check_running()
                allowance = 0 if is_probe else calls.unbounded.allowance(body["model"])
                worst = Worst.of(body, price, allowance)
                hold = await calls.budget.hold(worst, untried=not is_probe and self._is_untried(request))
                # The wait for the money may have been long.
                outdated = not is_probe and (self._probing or allowance != calls.unbounded.allowance(body["model"]))
                if not (outdated or calls.has_stopped):
                    return await self._spend(hold, worst, request, body, key)
                calls.budget.settle(hold, Spending())

    def _is_untried(self, request: Request) -> bool:
        """Whether it is still unknown if the limit on output holds. OpenAI and Anthropic say that it does."""
        known = self.endpoint.is_openai or self.endpoint.is_anthropic
        return not known and (request.level and request.level.name) not in self._answered

    async def _spend(self, hold: Hold, worst: Worst, request: Request, body: Body, key: bytes | None) -> Paid:
        calls, sent = self.calls, _limited(body, hold.output_tokens)
        cost, keep = Spending(doubtful_usd=worst.usd(hold.output_tokens)), None  # until more is known
        try:
            reply = _reply_to(sent, await self.transport(sent))
            counts, cut_by_budget = reply.counts, reply.truncated and sent != body
            if counts.output is not None:
                cost = self._cost_of(reply, self.endpoint.price_of(request.level), worst)
                calls.unbounded.learn(sent, reply)
                keep = (key, reply.response) if key and not cut_by_budget else None
        except CallFailed as failure:
            if failure.kind != "lost":
                cost = Spending()
            if failure.kind == "unpaid":
                calls.stop(str(self._error(failure)))
            raise
        finally:
            calls.budget.settle(hold, cost, keep)
        if key is None:
            return reply, cost.billed_usd
        self._answered.add(request.level.name if request.level else None)
        if cut_by_budget:
            raise calls.budget.reached()
        return reply, cost.billed_usd

    def _cost_of(self, reply: Reply, price: Price, worst: Worst) -> Spending:
        """By its tokens, or as a gateway such as OpenRouter reports it if that is more."""
        reported = reported_usd(reply.response)
        if reported is None and value_at(reply.response, ("usage", "cost")) is not None:
            self.calls.note_once(f"{self.endpoint.url} reports a usage.cost that is no amount; its tokens are priced.")
        if self.calls.budget.limit is None and (reported or is_sold(str(reply.response.get("model")))):
            self.calls.stop(f"by its replies, {self.endpoint.model} at {self.endpoint.url} {NEEDS_BUDGET}")
        billed = max(price.bill(reply.counts).usd, reported or 0)
        return Spending(billed, worst.input_usd if reply.counts.input is None and not reported else 0)

    def _error(self, failure: CallFailed) -> UserError:
        return UserError(explain(failure, self.endpoint, self.calls.private))


def _limited(body: Body, tokens: int) -> Body:
    return body | {name: min(limit, tokens) for name, limit in limits_in(body).items()}


def _reply_to(sent: Body, response: Body) -> Reply:
    try:
        return reply_to(sent, response)
    except ValueError as error:
        raise CallFailed("lost", str(error)) from None
