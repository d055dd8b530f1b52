"""Routers. `load_router` opens a trained one."""

from pathlib import Path
from typing import TYPE_CHECKING

from effort_router.core.numerics import configure_numerics

if TYPE_CHECKING:
    from effort_router.routers.learned.router import LearnedRouter


def load_router(path_or_hub_id: str | Path, device: str | None = None) -> "LearnedRouter":
    """Open a checkpoint folder, a run directory or a Hub repository, on the GPU if there is one."""
    configure_numerics()
    from effort_router.routers.learned.sources import find_checkpoint

    folder, routing = find_checkpoint(path_or_hub_id)

    from effort_router.routers.learned.router import LearnedRouter
    from effort_router.routers.learned.weights import load_checkpoint

    model, tokenizer = load_checkpoint(folder, routing)
    return LearnedRouter.in_process(model, tokenizer, routing, device)
