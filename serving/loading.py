"""Loading the router that the settings name, checked and warmed up."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effort_router.core.config.models import Level
from effort_router.core.errors import UserError
from effort_router.core.heap import import_for_good
from effort_router.core.progress import note
from effort_router.core.wire import APIS
from effort_router.core.wire.levels import same_model
from effort_router.core.wire.updates import why_no_updates
from effort_router.routers.learned.routing import FILE, OperatingPoint, Routing, limits_of
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.serving.levels import resolve_levels
from effort_router.serving.settings import SERVER_KEY, Settings, key_in

if TYPE_CHECKING:
    from effort_router.routers.learned.router import LearnedRouter
    from effort_router.routers.learned.session import Session

DEADLINE = 2.0
DEADLINE_WITH_RATIONALE = 30.0  # for a router that writes hundreds of tokens before it answers
WARM_UP = 30.0  # the seconds more that a server gets, for its first answer and to finish caching a late one
CONVERSATIONS = 256  # in the KV cache, if its memory allows


@dataclass(frozen=True)
class Loaded:
    name: str
    routing: Routing
    levels: list[Level]
    deadline: float
    start: Callable[[], "Session"]
    fallback: str | None  # for a step that the router does not decide in time; None leaves it at today's level


def load(settings: Settings, unless_named: str | None = None) -> Loaded | None:
    """None if it is the router of that name. The weights come last, so that a mistake elsewhere shows at once."""
    assert settings.checkpoint and settings.model
    folder, routing = find_checkpoint(settings.checkpoint)
    point = routing.point_named(settings.point, settings.cost_weight)
    levels = resolve_levels(routing, settings.model, settings.level or [], settings.price)
    if settings.effort_updates and (reason := why_no_updates(APIS["responses"], levels)):
        raise UserError(f"--effort-updates cannot be used: {reason}")
    if (name := _name(folder, point)) == unless_named:
        return None

    deadline = settings.deadline or (DEADLINE_WITH_RATIONALE if routing.rationale.comes_first else DEADLINE)
    url = settings.router_url
    import_for_good("effort_router.routers.learned.router")
    router = _on_server(folder, routing, url, deadline) if url else _in_process(folder, routing)
    # This spares the first request the network's warming up.
    router.route([{"role": "user", "content": "Hello."}], settings.cost_weight, settings.point)

    for limit in limits_of(routing, point):
        note(limit)
    trained_for = {spec.model for spec in routing.level_specs}
    if len(trained_for) == 1 and not any(same_model(x or settings.model, settings.model) for x in trained_for):
        note(f"This router was trained for {trained_for.pop()}. Try it on {settings.model} with --share first.")
    if not all(level.price for level in levels):
        note("No price is known for the model, so no cost is counted. See --price.")
    fallback = None if point.level == routing.baseline else point.level or point.fallback
    return Loaded(name, routing, levels, deadline, partial(router.start, point, drafts=True), fallback)


def _name(folder: Path, point: OperatingPoint) -> str:
    """The same on every replica that decides alike."""
    digest = hashlib.sha256(str(astuple(point)).encode())
    for path in [folder / FILE, *sorted(folder.glob("*.safetensors"))]:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:12]


def _in_process(folder: Path, routing: Routing) -> "LearnedRouter[Any]":
    from effort_router.routers.engine.kv_cache import Room
    from effort_router.routers.learned.router import LearnedRouter
    from effort_router.routers.learned.weights import load_checkpoint

    model, tokenizer = load_checkpoint(folder, routing)
    return LearnedRouter.in_process(model, tokenizer, routing, room=Room(CONVERSATIONS))


def _on_server(folder: Path, routing: Routing, url: str, deadline: float) -> "LearnedRouter[Any]":
    from transformers import AutoConfig, AutoTokenizer

    from effort_router.routers.engine.remote import RemoteReader
    from effort_router.routers.learned.router import LearnedRouter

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
