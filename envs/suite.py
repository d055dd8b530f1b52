"""A config's tasks, and how to open an environment for each."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from effort_router.core.config import SIMULATED, Config, Level
from effort_router.core.episode import Environment, Rules
from effort_router.core.ledger import PRICES
from effort_router.core.records import Task
from effort_router.core.seeds import seed_of
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.builtin.tasks import generate
from effort_router.envs.recorded import Playback, RecordedRuns, read_recorded


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: list[Task]
    rules: Rules
    open: Callable[[Task], Environment]
    simulated: bool = False
    notes: list[str] = field(default_factory=list)
    recorded: RecordedRuns | None = None
    digest: str = ""  # of data that the config only points to


def load_suite(config: Config) -> Suite:
    return _recorded(config) if config.env.kind == "recorded" else _builtin(config)


def _builtin(config: Config) -> Suite:
    backbone = config.backbone
    seeds = {f"desk-{index}": seed_of(config.seed, "desk", index) for index in range(config.env.tasks)}
    simulated = any((level.model or backbone.model) == SIMULATED for level in backbone.levels)
    prices = [backbone.price_of(level) for level in backbone.levels]
    return Suite(
        name="the built-in help desk" + ("" if simulated else f" with {backbone.model}"),
        tasks=[Task(key, generate(seed).requests[0]) for key, seed in seeds.items()],
        rules=Rules(backbone.levels, prices, backbone.shared_cache, config.env.max_steps),
        open=lambda task: HelpDesk(seeds[task.id]),
        simulated=simulated,
        notes=["The backbone is simulated. These figures say nothing about a real model."] if simulated else [],
    )


def _recorded(config: Config) -> Suite:
    path, backbone = config.env.path, config.backbone
    assert path
    if backbone.price:
        price, price_name = backbone.price, "backbone.price"
    elif backbone.model == SIMULATED:
        price, price_name = PRICES["o3-mini"], "o3-mini's rates"
    else:
        price, price_name = backbone.price_of(), f"{backbone.model}'s rates"
    recorded = read_recorded(path, price, price_name)
    return Suite(
        name=path.name,
        tasks=recorded.tasks,
        rules=Rules([Level(name=name) for name in recorded.levels], [price] * len(recorded.levels), True, max_steps=1),
        open=lambda task: Playback(task, recorded.cells[task.id]),
        notes=recorded.notes,
        recorded=recorded,
        digest=hashlib.sha256(path.read_bytes()).hexdigest(),
    )
