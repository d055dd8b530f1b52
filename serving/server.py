"""The HTTP side: requests in, on to the upstream, and replies back as they come."""

import socket
import urllib.request
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from effort_router.core.config.models import is_loopback
from effort_router.core.wire.bodies import decode, encode
from effort_router.core.wire.levels import same_model
from effort_router.routers.engine.remote import KEEP_ALIVE_SECONDS
from effort_router.serving.access import CONVERSATION_HEADER, add_to_lists, end_to_end, refusal, upstream_headers
from effort_router.serving.accounts import Entry
from effort_router.serving.addresses import Address
from effort_router.serving.call import Call
from effort_router.serving.relay import UPSTREAM_ERRORS, Events, relay
from effort_router.serving.setbacks import is_held_back
from effort_router.serving.settings import MEGABYTE, PROXY_KEY, UPSTREAM_KEY, Settings, key_in
from effort_router.serving.steering import Steering

CONNECT_SECONDS = 30
SHUTDOWN_SECONDS = 30


@asynccontextmanager
async def listening(listener: socket.socket, steering: Steering, settings: Settings) -> AsyncIterator[None]:
    """Serves for as long as the block runs, and then lets the requests in flight finish."""
    host = urlsplit(settings.upstream).hostname or ""
    direct = is_loopback(host) or urllib.request.proxy_bypass(host)
    client = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),  # or one caller's cookies would go out with another's requests
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),  # how long a reply may take is up to the caller
        skip_auto_headers=["Accept", "Content-Type", "User-Agent"],
        proxy=None if direct else urllib.request.getproxies().get(urlsplit(settings.upstream).scheme),
    )
    app = web.Application(client_max_size=int(settings.max_body_mb * MEGABYTE))
    app.router.add_route("*", "/{path:.*}", _Proxy(client, steering, settings).handle)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    async with client, steering.thread.running():
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
            yield
        finally:
            await runner.cleanup()


@dataclass(frozen=True)
class _Incoming:
    request: web.Request
    address: Address
    content: bytes  # aiohttp has unpacked it, if it came as gzip or zstd


class _Proxy:
    def __init__(self, client: aiohttp.ClientSession, steering: Steering, settings: Settings) -> None:
        self._client = client
        self._steering = steering
        self._settings = settings
        self._requests = steering.accounts.requests
        self._key, self._upstream_key = key_in(PROXY_KEY), key_in(UPSTREAM_KEY)
        self._upstream = str(URL(settings.upstream))

    async def handle(self, request: web.Request) -> web.StreamResponse:
        refused = refusal(request, self._key)
        if request.path == "/health":
            memory = {"memory_mb": round(self._steering.conversations.size / MEGABYTE, 3)}
            return web.json_response(
                {"status": "ok"} | ({} if refused else self._steering.accounts.counters() | memory)
            )
        address = Address.of(request)
        if refused:
            return self._refuse(address, *refused)
        if ".." in request.path.split("/"):
            return self._refuse(address, 400, "a path may not hold ..")
        try:
            if (request.content_length or 0) > request.client_max_size:
                raise web.HTTPRequestEntityTooLarge(request.client_max_size)
            incoming = _Incoming(request, address, await request.read())
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(address, 413, f"the body is larger than --max-body-mb {self._settings.max_body_mb:g}")
        except web.RequestPayloadError:
            return self._refuse(address, 400, "the body cannot be read")

        self._requests["in_flight"] += 1
        try:
            call = self._call_in(incoming)
            return await (self._route(incoming, call) if call else self._pass_through(incoming))
        finally:
            self._requests["in_flight"] -= 1

    def _call_in(self, incoming: _Incoming) -> Call | None:
        """None unless the request is for the served model."""
        api, deployment, served = incoming.address.api, incoming.address.deployment, self._settings.model
        if api is None or (body := decode(incoming.content)) is None:
            return None
        for name in (body.get("model"), deployment):
            if isinstance(name, str) and same_model(name, served):
                body["model"] = name
                return Call(api, Entry(api.name), asked=body, body=body)
        self._steering.accounts.pass_over(deployment or body.get("model"), served)
        return None

    async def _pass_through(self, incoming: _Incoming) -> web.StreamResponse:
        self._requests["passed_through"] += 1
        try:
            async with self._send(incoming) as reply:
                response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
                await relay(incoming.request, response, reply.content.readany)
                return response
        except UPSTREAM_ERRORS as error:
            return _no_answer(incoming.address, error)

    async def _route(self, incoming: _Incoming, call: Call) -> web.StreamResponse:
        try:
            await self._steering.prepare(call, incoming.request.headers.get(CONVERSATION_HEADER))
            response = None
            while response is None:  # each new try has one change of ours fewer
                async with self._send(incoming, call) as reply:
                    call.entry.status = reply.status
                    is_stream = reply.content_type == "text/event-stream" and reply.ok
                    response = await (self._stream(incoming, call, reply) if is_stream else self._whole(call, reply))
            return response
        except UPSTREAM_ERRORS as error:
            call.entry.status, call.entry.ending = 502, "upstream_error"
            return _no_answer(incoming.address, error, call.entry.headers())
        finally:
            self._steering.settle(call, None)

    async def _whole(self, call: Call, reply: aiohttp.ClientResponse) -> web.Response | None:
        """None if the call is to be sent again."""
        content = await reply.read()
        body = decode(content) or {}
        if self._steering.tries_again(call, body):
            return None
        self._steering.settle(call, body)
        return web.Response(status=reply.status, headers=_headers(reply, call), body=content)

    async def _stream(
        self, incoming: _Incoming, call: Call, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse | None:
        """None if the call is to be sent again."""
        stream = call.api.stream(self._steering.accounts.log_text)
        events = Events(reply, stream, hides_usage=call.adds_usage)
        if is_held_back(call):
            await events.hold_until_answering()
            if stream.whole is not None and not stream.answering and self._steering.tries_again(call, stream.whole):
                return None

        async def read() -> bytes:
            piece = await events.read()
            if stream.whole is not None:
                self._steering.settle(call, stream.whole)
            return piece

        response = web.StreamResponse(status=reply.status, headers=_headers(reply, call))
        if await relay(incoming.request, response, read) and not call.settled:
            call.entry.ending = "upstream_error"
        return response

    def _send(
        self, incoming: _Incoming, call: Call | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        request, content, deployment = incoming.request, incoming.content, None
        headers = upstream_headers(request, incoming.address, self._key, self._upstream_key)
        if call and (body := call.to_send) is not call.asked:
            content = encode(body)
            deployment = None if body["model"] == call.asked["model"] else body["model"]
            add_to_lists(headers, call.api.update_headers if call.entry.updated else {})
        url = URL(incoming.address.url(self._upstream, deployment), encoded=True)
        return self._client.request(request.method, url, headers=headers, data=content or None, allow_redirects=False)

    def _refuse(self, address: Address, status: int, message: str) -> web.Response:
        self._requests["refused"] += 1
        return _error(address, status, message)


def _headers(reply: aiohttp.ClientResponse, call: Call) -> CIMultiDict[str]:
    headers = end_to_end(reply.headers)
    headers.update(call.entry.headers())
    return headers


def _no_answer(address: Address, error: Exception, headers: dict[str, str] | None = None) -> web.Response:
    return _error(address, 502, f"the upstream did not answer ({type(error).__name__})", headers)


def _error(address: Address, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response(address.dialect.error(f"effort-router: {message}"), status=status, headers=headers)
