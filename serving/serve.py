"""`effort-router serve`: checks the options, and serves until it is told to stop."""

import asyncio
import gc
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.progress import note
from effort_router.serving.log import Log
from effort_router.serving.server import listening
from effort_router.serving.service import Service
from effort_router.serving.settings import Settings

OPEN_FILES = 8192  # a request holds two, and macOS starts a process with 256


def serve(options: dict[str, Any]) -> None:
    settings = parse(Settings, options, "serve")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    with opened(settings) as (listener, service):
        gc.freeze()  # or every full collection would walk torch's and transformers' objects, with all streams halted
        asyncio.run(_until_stopped(listener, service, settings))


@contextmanager
def opened(settings: Settings) -> Iterator[tuple[socket.socket, Service]]:
    """The port and the service. The router comes last, so that a mistake elsewhere shows at once."""
    with ExitStack() as resources:
        listener = resources.enter_context(_listen(settings.host, settings.port))
        log = resources.enter_context(closing(Log(settings.log))) if settings.log else None
        yield listener, Service(settings, log)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


async def _until_stopped(listener: socket.socket, service: Service, settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = (signal.SIGINT, signal.SIGTERM)
    for number in signals:
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: service.thread.in_background(service.reload()))
    async with listening(listener, service, settings):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        where = f"at http://{host}:{listener.getsockname()[1]}/v1 for {settings.upstream}"
        if settings.checkpoint:
            note(f"Routing {settings.model} {where}")
        else:
            text = "with the conversations' text" if settings.log_text else "without text"
            note(f"Recording {settings.model or 'every model'} in {settings.log}, {text}, {where}")
        await stop.wait()
        for number in signals:  # a second signal does not wait for the requests in flight
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
