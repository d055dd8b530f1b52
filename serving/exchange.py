"""One request for the served model: its calls to the upstream, and the one reply that the caller gets."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, web
from multidict import CIMultiDict

from effort_router.core.wire.bodies import decode
from effort_router.serving.access import end_to_end
from effort_router.serving.addresses import Address
from effort_router.serving.call import Call
from effort_router.serving.recorder import Recorder
from effort_router.serving.relay import UPSTREAM_ERRORS, Events, relay
from effort_router.serving.setbacks import is_held_back

Sending = AbstractAsyncContextManager[ClientResponse]


@dataclass(frozen=True)
class Exchange:
    request: web.Request
    address: Address
    call: Call
    policy: Recorder
    send: Callable[[], Sending]  # the call as it then stands

    async def answer(self) -> web.StreamResponse:
        call = self.call
        try:
            await self.policy.prepare(call, self.request.headers)
            response: web.StreamResponse | None = await self._draft() if call.is_draft else None
            while response is None:  # each new try has one change of ours fewer
                async with self._calling() as reply:
                    response = await (self._stream(reply) if _is_stream(reply) else self._whole(reply))
            return response
        except UPSTREAM_ERRORS as error:
            call.entry.status, call.entry.ending = 502, "upstream_error"
            return self.address.no_answer(error, call.entry.headers())
        finally:
            self.policy.settle(call, None)

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[ClientResponse]:
        entry = self.call.entry
        entry.calls, entry.status, self.call.is_under_way = entry.calls + 1, None, True
        async with self.send() as reply:
            entry.status = reply.status
            yield reply

    async def _draft(self) -> web.Response | None:
        """None if it is not kept. Even a stream is read to its end first, so that the caller sees none of it."""
        call, whole = self.call, None
        with suppress(*UPSTREAM_ERRORS):
            async with self._calling() as reply:
                if _is_stream(reply):
                    stream = call.api.stream(keep_text=True)
                    content = await Events(reply, stream, hides_usage=call.adds_usage).read_all()
                    whole = stream.whole
                else:
                    content = await reply.read()
                    whole = decode(content) or {}
        if not await self.policy.keeps_draft(call, whole):
            return None
        self.policy.settle(call, whole)
        return web.Response(status=reply.status, headers=self._headers(reply), body=content)

    async def _whole(self, reply: ClientResponse) -> web.Response | None:
        """None if the call is to be sent again."""
        content = await reply.read()
        body = decode(content) or {}
        if self.policy.tries_again(self.call, body):
            return None
        self.policy.settle(self.call, body)
        return web.Response(status=reply.status, headers=self._headers(reply), body=content)

    async def _stream(self, reply: ClientResponse) -> web.StreamResponse | None:
        """None if the call is to be sent again."""
        call, policy = self.call, self.policy
        stream = call.api.stream(policy.accounts.log_text)
        events = Events(reply, stream, hides_usage=call.adds_usage)
        if is_held_back(call):
            await events.hold_until_answering()
            if stream.whole is not None and not stream.answering and policy.tries_again(call, stream.whole):
                return None

        async def read() -> bytes:
            piece = await events.read()
            if stream.whole is not None:
                policy.settle(call, stream.whole)
            return piece

        response = web.StreamResponse(status=reply.status, headers=self._headers(reply))
        if await relay(self.request, response, read) and not call.settled:
            call.entry.ending = "upstream_error"
        return response

    def _headers(self, reply: ClientResponse) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers)
        headers.update(self.call.entry.headers())
        return headers


def _is_stream(reply: ClientResponse) -> bool:
    return reply.content_type == "text/event-stream" and reply.ok
