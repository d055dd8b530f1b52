"""`effort-router serve`: checks the options, loads the router and serves until it is told to stop."""

import asyncio
import gc
import os
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.progress import note
from effort_router.core.wire import APIS
from effort_router.core.wire.levels import same_model
from effort_router.core.wire.updates import why_no_updates
from effort_router.routers.learned.routing import Routing, limits_of
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.serving.accounts import Accounts
from effort_router.serving.levels import resolve_levels
from effort_router.serving.router_thread import RouterThread
from effort_router.serving.settings import SERVER_KEY, Settings, key_in
from effort_router.serving.steering import Steering

if TYPE_CHECKING:
    from effort_router.routers.learned.router import LearnedRouter

DEADLINE = 2.0
DEADLINE_WITH_RATIONALE = 30.0  # for a router that writes hundreds of tokens before it answers
WARM_UP = 30.0  # the seconds more that a server gets, for its first answer and to finish caching a late one
CONVERSATIONS = 256  # in the KV cache, if its memory allows
AT_ONCE_IN_PROCESS, AT_ONCE_ON_A_SERVER = 32, 256
OPEN_FILES = 8192  # a request holds two, and macOS starts a process with 256


def serve(options: dict[str, Any]) -> None:
    settings = parse(Settings, options, "serve")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    with opened(settings) as (listener, steering):
        gc.freeze()  # or every full collection would walk torch's and transformers' objects, with all streams halted
        asyncio.run(_until_stopped(listener, steering, settings))


@contextmanager
def opened(settings: Settings) -> Iterator[tuple[socket.socket, Steering]]:
    """The port and the policy. The router comes last, so that a mistake elsewhere shows at once."""
    folder, routing = find_checkpoint(settings.checkpoint)
    point = routing.point_named(settings.point, settings.cost_weight)
    levels = resolve_levels(routing, settings.model, settings.level or [], settings.price)
    if settings.effort_updates and (reason := why_no_updates(APIS["responses"], levels)):
        raise UserError(f"--effort-updates cannot be used: {reason}")
    with ExitStack() as resources:
        listener = resources.enter_context(_listen(settings.host, settings.port))
        log = None
        if settings.log:
            log = resources.enter_context(open(settings.log, "ab", 0, opener=partial(os.open, mode=0o600)))
        deadline = settings.deadline or (DEADLINE_WITH_RATIONALE if routing.rationale.comes_first else DEADLINE)
        router = _load(folder, routing, settings.router_url, deadline)
        # This spares the first request the network's warming up.
        router.route([{"role": "user", "content": "Hello."}], settings.cost_weight, settings.point)

        for limit in limits_of(routing, point):
            note(limit)
        trained_for = {spec.model for spec in routing.level_specs}
        if len(trained_for) == 1 and not any(same_model(x or settings.model, settings.model) for x in trained_for):
            note(f"This router was trained for {trained_for.pop()}. Try it on {settings.model} with --share first.")
        if not all(level.price for level in levels):
            note("No price is known for the model, so no cost is counted. See --price.")
        thread = RouterThread(deadline, AT_ONCE_ON_A_SERVER if settings.router_url else AT_ONCE_IN_PROCESS)
        start = partial(router.start, point)
        yield listener, Steering(start, routing, levels, thread, Accounts(log, settings.log_text), settings)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _load(folder: Path, routing: Routing, url: str | None, deadline: float) -> "LearnedRouter[Any]":
    from effort_router.routers.learned.router import LearnedRouter

    if url is None:
        from effort_router.routers.learned.weights import load_checkpoint

        return LearnedRouter.in_process(*load_checkpoint(folder, routing), routing, conversations=CONVERSATIONS)

    from transformers import AutoConfig, AutoTokenizer

    from effort_router.routers.engine.remote import RemoteReader

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    reader = RemoteReader(
        url,
        routing.token_ids,
        AutoConfig.from_pretrained(folder, trust_remote_code=False).vocab_size,
        zero=routing.zero_token_id,
        key=key_in(SERVER_KEY),
        write_ahead=routing.rationale_tokens,
        timeout=deadline + WARM_UP,
    )
    router = LearnedRouter(reader, tokenizer, routing)
    asyncio.run(reader.check(router.encoder.encode("Hello."), tokenizer.convert_ids_to_tokens(routing.token_ids)))
    return router


async def _until_stopped(listener: socket.socket, steering: Steering, settings: Settings) -> None:
    from effort_router.serving.server import listening

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = (signal.SIGINT, signal.SIGTERM)
    for number in signals:
        loop.add_signal_handler(number, stop.set)
    async with listening(listener, steering, settings):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        note(f"Routing {settings.model} at http://{host}:{listener.getsockname()[1]}/v1 for {settings.upstream}")
        await stop.wait()
        for number in signals:  # a second signal does not wait for the requests in flight
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
