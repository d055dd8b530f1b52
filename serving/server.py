"""The HTTP side: requests in, on to the upstream, and replies back as they come."""

import socket
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from effort_router.core.config.models import is_loopback
from effort_router.core.messages import Body
from effort_router.core.wire import APIS
from effort_router.core.wire.bodies import decode, encode
from effort_router.routers.engine.remote import KEEP_ALIVE_SECONDS
from effort_router.serving.access import CONVERSATION_HEADER, end_to_end, refusal, upstream_headers
from effort_router.serving.accounts import Entry
from effort_router.serving.settings import MEGABYTE, PROXY_KEY, UPSTREAM_KEY, Settings, key_in
from effort_router.serving.steering import MISSHAPEN, Call, Steering

ROUTED = {api.path: api for api in APIS.values()}
CONNECT_SECONDS = 30
SHUTDOWN_SECONDS = 30
UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError)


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
        if refused:
            return self._refuse(*refused)
        if ".." in request.path.split("/"):
            return self._refuse(400, "a path may not hold ..")
        try:
            if (request.content_length or 0) > request.client_max_size:
                raise web.HTTPRequestEntityTooLarge(request.client_max_size)
            content = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(413, f"the body is larger than --max-body-mb {self._settings.max_body_mb:g}")
        except web.RequestPayloadError:
            return self._refuse(400, "the body cannot be read")

        api = ROUTED.get(request.path.removeprefix("/v1").rstrip("/")) if request.method == "POST" else None
        body = decode(content) if api else None
        self._requests["in_flight"] += 1
        try:
            if api and body and body.get("model") == self._settings.model:
                return await self._route(request, Call(api, Entry(api.name), body), content)
            return await self._pass_through(request, content)
        finally:
            self._requests["in_flight"] -= 1

    async def _pass_through(self, request: web.Request, content: bytes) -> web.StreamResponse:
        self._requests["passed_through"] += 1
        try:
            async with self._send(request, content) as reply:
                response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
                await _relay(request, reply, response, lambda chunk: None)
                return response
        except UPSTREAM_ERRORS as error:
            return _no_answer(error)

    async def _route(self, request: web.Request, call: Call, content: bytes) -> web.StreamResponse:
        entry, asked, settled = call.entry, call.body, False

        def settle(response: Body | None) -> None:
            nonlocal settled
            if not settled:
                settled = True
                self._steering.settle(call, response)

        stream = call.api.stream(self._steering.accounts.log_text)

        def watch(chunk: bytes) -> None:
            with suppress(*MISSHAPEN):
                stream.feed(chunk) if chunk else stream.end()
            if stream.whole is not None:
                settle(stream.whole)

        try:
            await self._steering.prepare(call, request.headers.get(CONVERSATION_HEADER))
            async with self._send(request, content if call.body is asked else encode(call.body)) as reply:
                entry.status = reply.status
                headers = end_to_end(reply.headers)
                headers.update(entry.headers())
                if reply.content_type == "text/event-stream":
                    response = web.StreamResponse(status=reply.status, headers=headers)
                    if await _relay(request, reply, response, watch) and not settled:
                        entry.ending = "upstream_error"
                    return response
                whole = await reply.read()
                settle(decode(whole) or {})
                return web.Response(status=reply.status, headers=headers, body=whole)
        except UPSTREAM_ERRORS as error:
            entry.status, entry.ending = 502, "upstream_error"
            return _no_answer(error, entry.headers())
        finally:
            settle(None)

    def _send(self, request: web.Request, content: bytes) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        path = request.rel_url.raw_path_qs
        # The proxy's /v1 is the upstream's base. Routes beside it, like vLLM's /tokenize, keep their place.
        if path.startswith("/v1/"):
            url = self._upstream + path.removeprefix("/v1")
        elif request.path.rstrip("/") in ROUTED:
            url = self._upstream + path
        else:
            url = self._upstream.removesuffix("/v1") + path
        headers = upstream_headers(request, self._key, self._upstream_key)
        return self._client.request(
            request.method, URL(url, encoded=True), headers=headers, data=content or None, allow_redirects=False
        )

    def _refuse(self, status: int, message: str) -> web.Response:
        self._requests["refused"] += 1
        return _error(status, message)


async def _relay(
    request: web.Request, reply: aiohttp.ClientResponse, response: web.StreamResponse, watch: Callable[[bytes], None]
) -> bool:
    """Copies the body piece by piece. `watch` sees each piece first, and b"" last. False if the caller has left."""
    try:
        await response.prepare(request)
        while True:
            try:
                chunk = await reply.content.readany()
            except UPSTREAM_ERRORS:
                # Closing without the last chunk tells the caller that the reply is not whole.
                if request.transport:
                    request.transport.close()
                return True
            watch(chunk)
            if not chunk:
                return True
            await response.write(chunk)
    except ConnectionError:
        return False


def _no_answer(error: Exception, headers: dict[str, str] | None = None) -> web.Response:
    return _error(502, f"the upstream did not answer ({type(error).__name__})", headers)


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    error = {"message": f"effort-router: {message}", "type": "proxy_error", "param": None, "code": None}
    return web.json_response({"error": error}, status=status, headers=headers)
