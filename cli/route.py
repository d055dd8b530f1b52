"""`effort-router route`: a level for each conversation of a file."""

import json
from dataclasses import asdict
from pathlib import Path

from effort_router.core.files import read_jsonl
from effort_router.core.heap import import_for_good
from effort_router.core.progress import note
from effort_router.routers import load_router
from effort_router.routers.learned.asks import Ask
from effort_router.routers.learned.routing import limits_of
from effort_router.routers.learned.sources import find_checkpoint

LINES_AT_ONCE = 256


def route_file(checkpoint: str, file: Path, why: bool, cost_weight: float | None, point: str | None = None) -> None:
    asks = read_jsonl(file, Ask)
    folder, _ = find_checkpoint(checkpoint)
    import_for_good("effort_router.routers.learned.router")
    router = load_router(folder)
    chosen = router.routing.point_named(point, cost_weight)
    for ask in asks:  # before anything is printed
        ask.check_against(router.routing.levels)
    for limit in limits_of(router.routing, chosen):
        note(limit)
    for start in range(0, len(asks), LINES_AT_ONCE):
        for decision, reasons in router.decide_many(asks[start : start + LINES_AT_ONCE], chosen, why):
            extra = {"rationale": str(reasons), "why": asdict(reasons)} if reasons else {}
            print(
                json.dumps(
                    {"level": decision.level, "try_first": decision.try_first, "scores": decision.scores, **extra}
                )
            )
