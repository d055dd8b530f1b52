"""Calls to model servers: answered from the cache if they can be, else within the budget and retried."""

import asyncio
import hashlib
import json
import random
import re
from dataclasses import dataclass, replace

from effort_router.core.config.models import Endpoint
from effort_router.core.errors import Crash, TooLong, UserError
from effort_router.core.llm.budget import LIMITS, Budget, Worst
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.llm.client import Request, Transport, request_body
from effort_router.core.llm.transport import CallFailed
from effort_router.core.wire import parse_reply
from effort_router.core.wire.api import Reply

FIRST_WAIT, LONGEST_WAIT = 0.25, 15.0  # seconds, where the server names none
LONGEST_RETRY_AFTER = 900.0
PROBE = [{"role": "user", "content": "Reply with OK."}]
PROBE_RETRIES = 3
CONTEXT_FULL = re.compile(r"context.(length|size|window)|max_model_len|maximum model length|prompt is too long", re.I)


class PaidCalls:
    """What all the servers of one run share. With `private`, no error repeats what a server said."""

    def __init__(self, cache: CallCache, budget_usd: float | None, concurrency: int, private: bool) -> None:
        self.cache = cache
        self.budget = Budget(cache, budget_usd)
        self.slots = asyncio.Semaphore(concurrency)
        self.private = private
        self.in_flight: dict[bytes, asyncio.Task[tuple[Reply, float]]] = {}
        self.closing = asyncio.Event()
        self.worth_usd = 0.0  # of the replies given so far, cached ones included

    async def drain(self) -> None:
        """Starts no more calls, and waits for those that are being paid for."""
        self.closing.set()
        self.budget.pause_at = 0
        await asyncio.gather(*self.in_flight.values(), return_exceptions=True)


@dataclass
class ServerClient:
    endpoint: Endpoint
    transport: Transport
    calls: PaidCalls
    _has_answered: bool = False

    async def complete(self, request: Request) -> Reply:
        """Raises `Crash` if this request alone cannot be answered, and `UserError` if the run cannot go on."""
        key, in_flight = self._key(request), self.calls.in_flight
        if saved := self.calls.cache.get(key):
            reply, usd = parse_reply(json.loads(saved[0])), saved[1]
        else:
            if key not in in_flight:
                in_flight[key] = asyncio.create_task(self._fetch(request, key))
                in_flight[key].add_done_callback(lambda _: in_flight.pop(key))
            reply, usd = await asyncio.shield(in_flight[key])  # an interrupted run still keeps the reply
        self.calls.worth_usd += usd
        if reply.counts.output is None:
            raise UserError(f"{self.endpoint.url} reports no token usage, so its calls cannot be priced")
        return reply

    def _key(self, request: Request) -> bytes:
        identity = [self.endpoint.base_url, request_body(self.endpoint, request), request.seed]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()

    async def _fetch(self, request: Request, key: bytes) -> tuple[Reply, float]:
        try:
            return await self._retrying(request, key, self.endpoint.retries)
        except CallFailed as failure:
            if failure.kind in ("refused", "broken", "lost"):
                # If the server answers a trivial request with the same settings, the fault is in this one.
                probe = replace(request, messages=PROBE, seed=0)
                try:  # that it accepts the settings is worth remembering; that it is up is not
                    saved = self._key(probe) if failure.kind == "refused" else None
                    if not (saved and self.calls.cache.get(saved)):
                        await self._retrying(probe, saved, min(self.endpoint.retries, PROBE_RETRIES))
                except CallFailed as again:
                    raise self._stop(again) from None
                raise (TooLong if CONTEXT_FULL.search(failure.said) else Crash)(self._describe(failure)) from None
            raise self._stop(failure) from None

    async def _retrying(self, request: Request, key: bytes | None, retries: int) -> tuple[Reply, float]:
        tries = 0
        while True:
            try:
                async with self.calls.slots:
                    return await self._send(request, key)
            except CallFailed as failure:
                tries += 1
                wrong_address = failure.kind == "unreachable" and not self._has_answered and tries > 2
                if tries > retries or wrong_address or failure.kind in ("refused", "denied"):
                    raise
                wait = failure.retry_after
                if wait is None:
                    wait = min(FIRST_WAIT * 2 ** min(tries - 1, 20), LONGEST_WAIT) * random.uniform(0.75, 1)
                elif wait > LONGEST_RETRY_AFTER:
                    raise replace(failure, kind="busy", reason=f"{failure.reason}, retry in {wait:,.0f} s") from None
                try:
                    await asyncio.wait_for(self.calls.closing.wait(), wait)
                except TimeoutError:
                    continue
                raise

    async def _send(self, request: Request, key: bytes | None) -> tuple[Reply, float]:
        body, price, budget = (
            request_body(self.endpoint, request),
            self.endpoint.price_of(request.level),
            self.calls.budget,
        )
        worst = Worst.of(body, price)
        hold = await budget.hold(worst)
        shortened = hold.output_tokens < worst.output_tokens
        body |= {name: min(body[name], hold.output_tokens) for name in LIMITS if name in body}
        usd, keep = 0.0, None
        try:
            response = await self.transport(body)
            try:
                reply = parse_reply(response)
            except ValueError as error:
                raise CallFailed("lost", str(error)) from None
            self._has_answered = True
            counts = reply.counts
            if counts.input is None or counts.output is None:
                usd = worst.usd(hold.output_tokens if counts.output is None else counts.output)
            else:  # OpenRouter says what it charged
                usd = max(price.bill(counts).usd, response["usage"].get("cost") or 0)
            if key and counts.output is not None and not (shortened and reply.truncated):
                keep = key, json.dumps(response)
        except CallFailed as failure:
            usd = worst.usd(hold.output_tokens) if failure.kind == "lost" else 0.0
            raise
        finally:
            budget.settle(hold, usd, keep)
        if shortened and reply.truncated:
            raise budget.reached()
        return reply, usd

    def _describe(self, failure: CallFailed) -> str:
        said = "" if self.calls.private else " ".join(failure.said.split())[:500]
        return f"{self.endpoint.url} failed for {self.endpoint.model}: {failure.reason} {said}".strip()

    def _stop(self, failure: CallFailed) -> UserError:
        if "/responses" in failure.said and self.endpoint.api != "responses" and not self.endpoint.is_openai:
            advice = "Set its api=responses."
        elif self.calls.private and failure.said:
            advice = "Its words could quote the logs; `effort-router doctor` shows them for a request of its own."
        else:
            advice = "Finished calls are saved; run the same command to go on."
        return UserError(f"{self._describe(failure)}. {advice}")
