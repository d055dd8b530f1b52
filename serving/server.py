"""The HTTP side: who is let in, the proxy's own routes, and the way to the upstream."""

import socket
import urllib.request
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from yarl import URL

from effort_router.core.config.models import is_loopback
from effort_router.core.errors import UserError
from effort_router.core.llm.connections import KEEP_ALIVE_SECONDS
from effort_router.core.wire.bodies import decode, encode
from effort_router.core.wire.levels import same_model
from effort_router.serving import outcomes
from effort_router.serving.access import add_to_lists, end_to_end, refusal, upstream_headers
from effort_router.serving.addresses import Address
from effort_router.serving.call import Call
from effort_router.serving.entry import Entry
from effort_router.serving.exchange import Exchange, Sending
from effort_router.serving.metrics import registry_of
from effort_router.serving.relay import UPSTREAM_ERRORS, relay
from effort_router.serving.service import Service
from effort_router.serving.settings import MEGABYTE, PROXY_KEY, UPSTREAM_KEY, Settings, key_in

CONNECT_SECONDS = 30
SHUTDOWN_SECONDS = 30


@asynccontextmanager
async def listening(listener: socket.socket, service: Service, settings: Settings) -> AsyncIterator[None]:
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
    app.router.add_route("*", "/{path:.*}", _Proxy(client, service, settings).handle)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    async with client, service.thread.running():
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
    def __init__(self, client: aiohttp.ClientSession, service: Service, settings: Settings) -> None:
        self._client = client
        self._service = service
        self._metrics = registry_of(service)
        self._settings = settings
        self._requests = service.accounts.requests
        self._key, self._upstream_key = key_in(PROXY_KEY), key_in(UPSTREAM_KEY)
        self._upstream = str(URL(settings.upstream))

    async def handle(self, request: web.Request) -> web.StreamResponse:
        refused = refusal(request, self._key)
        if request.path == "/health":
            return web.json_response({"status": "ok"} | ({} if refused else self._health()))
        address = Address.of(request)
        if refused:
            return self._refuse(address, *refused)
        if request.path == "/metrics":
            return web.Response(body=generate_latest(self._metrics), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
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

        if address.is_for_outcomes:
            return self._take_outcome(incoming)
        self._requests["in_flight"] += 1
        try:
            call = self._call_in(incoming)
            return await (self._route(incoming, call) if call else self._pass_through(incoming))
        finally:
            self._requests["in_flight"] -= 1

    def _health(self) -> dict[str, object]:
        memory_mb = round(self._service.conversations.size / MEGABYTE, 3)
        return self._service.accounts.counters() | {"router": self._service.policy.name, "memory_mb": memory_mb}

    def _take_outcome(self, incoming: _Incoming) -> web.Response:
        """Outcomes decide which router is adopted, so not even a caller on this machine may post one without a key."""
        address, accounts = incoming.address, self._service.accounts
        if not self._key:
            return self._refuse(address, 403, f"outcomes need the proxy's key; start it with one in {PROXY_KEY}")
        if incoming.request.method != "POST":
            return self._refuse(address, 405, "send an outcome with POST")
        if not accounts.log:
            return self._refuse(address, 409, "outcomes go to the log; start the proxy with --log FILE")
        try:
            outcome = outcomes.outcome_in(incoming.content)
        except UserError as error:
            return self._refuse(address, 400, str(error))
        if not outcomes.record(outcome, accounts):
            return address.error(503, "the log cannot be written; send the outcome again later")
        return web.json_response({"status": "ok"})

    def _call_in(self, incoming: _Incoming) -> Call | None:
        """None unless the request is for the served model, which is any if none was named."""
        api, deployment, served = incoming.address.api, incoming.address.deployment, self._settings.model
        if api is None or (body := decode(incoming.content)) is None:
            return None
        for name in (body.get("model"), deployment):
            if isinstance(name, str) and (served is None or same_model(name, served)):
                body["model"] = name
                return Call(api, Entry(api.name), asked=body, body=body)
        if served:
            self._service.accounts.pass_over(deployment or body.get("model"), served)
        return None

    async def _pass_through(self, incoming: _Incoming) -> web.StreamResponse:
        self._requests["passed_through"] += 1
        try:
            async with self._send(incoming) as reply:
                response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
                await relay(incoming.request, response, reply.content.readany)
                return response
        except UPSTREAM_ERRORS as error:
            return incoming.address.no_answer(error)

    def _route(self, incoming: _Incoming, call: Call) -> Awaitable[web.StreamResponse]:
        send = partial(self._send, incoming, call)
        return Exchange(incoming.request, incoming.address, call, self._service.policy, send).answer()

    def _send(self, incoming: _Incoming, call: Call | None = None) -> Sending:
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
        return address.error(status, message)
