"""Passing a reply on as it comes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
from aiohttp import web

from effort_router.core.wire.events import Stream
from effort_router.serving.setbacks import HOLD_SECONDS

UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError)


class Events:
    """A streamed reply, which `stream` sees as it is read."""

    def __init__(self, reply: aiohttp.ClientResponse, stream: Stream, hides_usage: bool) -> None:
        self._reply, self._stream, self._hides_usage = reply, stream, hides_usage
        self._unread = bytearray()
        self._ended = False

    async def hold_until_answering(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while not (self._ended or self._stream.answering or self._stream.whole is not None):
                    await self._receive()

    async def read_all(self) -> bytes:
        while not self._ended:
            await self._receive()
        return await self.read()

    async def read(self) -> bytes:
        """The next piece for the caller, and b"" at the end."""
        while not (self._unread or self._ended):
            await self._receive()
        piece, self._unread = bytes(self._unread), bytearray()
        return piece

    async def _receive(self) -> None:
        chunk = await self._reply.content.readany()
        self._ended = not chunk
        without_usage = self._stream.feed(chunk) if chunk else self._stream.end()
        self._unread += without_usage if self._hides_usage else chunk


async def relay(request: web.Request, response: web.StreamResponse, read: Callable[[], Awaitable[bytes]]) -> bool:
    """Copies a body piece by piece. False if the caller has left."""
    try:
        await response.prepare(request)
        while True:
            try:
                piece = await read()
            except UPSTREAM_ERRORS:
                # Closing without the last chunk tells the caller that the reply is not whole.
                if request.transport:
                    request.transport.close()
                return True
            if not piece:
                return True
            await response.write(piece)
    except ConnectionError:
        return False
