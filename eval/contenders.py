"""The routers that `routers=[…]` names, each made ready to play."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from effort_router.core.config.evaluation import names_router
from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.messages import transcript
from effort_router.core.records import Split, Trajectory
from effort_router.eval.head_to_head import Plays, play, play_in_order
from effort_router.eval.outcomes import FIXED
from effort_router.experiment.experiment import Experiment
from effort_router.routers import load_router
from effort_router.routers.baselines import BASELINES
from effort_router.routers.baselines.interface import Baseline, Ground, Points, Remembering, Start
from effort_router.routers.fixed import FixedRouter
from effort_router.routers.learned.routing import OperatingPoint, Routing
from effort_router.routers.learned.sources import check_base, find_checkpoint


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    routing: Routing
    points: list[OperatingPoint]


@dataclass(frozen=True)
class Contender:
    """A router with one point or a curve of them, cheapest first."""

    name: str
    entry: Points | Remembering
    checkpoint: Checkpoint | None = None

    def play(self, experiment: Experiment, split: Split) -> list[Plays]:
        title = f"{self.name} on {split} tasks"
        if isinstance(self.entry, Remembering):
            return [play_in_order(experiment, self.name, self.entry, split, title)]
        played = play(experiment, dict(self.entry), split, title)  # equal points play once
        return [played[label] for label, _ in self.entry]


def named_baselines(experiment: Experiment) -> dict[str, Baseline]:
    """`all` takes only those that can run on these tasks."""
    config, named = experiment.config, experiment.config.routers or []
    for name in named:
        if name not in (known := ("all", "fixed", "learned", *BASELINES)):
            raise UserError(f"routers: expected any of {', '.join(map(repr, known))} (got {name!r})")
    return {
        name: baseline
        for name, baseline in BASELINES.items()
        if names_router(config, name)
        and (name in named or experiment.suite.knows_outcomes or not baseline.needs_outcomes)
    }


def check_routers(experiment: Experiment) -> None:
    """Refuses a comparison that could not finish, before anything is paid for or torch is imported."""
    config, suite, baselines = experiment.config, experiment.suite, named_baselines(experiment)
    writing = [name for name, baseline in baselines.items() if baseline.writes]
    if writing and (suite.knows_outcomes or suite.simulated) and not (config.writer.server or config.writer.local):
        raise UserError(
            f"{', '.join(writing)} needs a model that writes, and this backbone cannot: "
            "set writer.local=MODEL, or writer.server.model and writer.server.base_url"
        )
    for name, baseline in baselines.items():
        if baseline.needs_outcomes and not suite.knows_outcomes:
            raise UserError(f"the {name} needs every level's outcome in advance, so it runs only on recorded runs")
        baseline.check(config, suite)
    if writing and config.writer.local:
        try:
            check_base(RouterConfig(base=config.writer.local))
        except UserError as error:
            raise UserError(str(error).replace("router.base", "writer.local")) from None
    if config.eval.checkpoint and names_router(config, "learned"):
        _check_outside_checkpoint(experiment, *find_checkpoint(config.eval.checkpoint))


def _check_outside_checkpoint(experiment: Experiment, folder: Path, routing: Routing) -> None:
    if routing.levels != experiment.levels:
        raise UserError(
            f"eval.checkpoint chooses among {', '.join(routing.levels)}, but the levels here are "
            f"{', '.join(experiment.levels)}; give this backbone's levels the same names, in the same order"
        )
    if (file := folder.parent / experiment.dir.trajectories.name).exists():
        seen = {each.task_id: transcript(each.messages) for each in read_jsonl(file, Trajectory)}
        if count := sum(task.prompt in seen[task.id] for task in experiment.splits["test"] if task.id in seen):
            raise UserError(
                f"eval.checkpoint was trained or calibrated on {count:,} of this run's test tasks; "
                f"use the seed and split of {folder.parent}"
            )


def contenders(experiment: Experiment, ground: Ground) -> Iterator[Contender]:
    """One at a time, so that few models are in memory at once.

    Fixed levels go first, so that their calls are not replayed from a router's episode with its colder cache.
    """
    config = experiment.config
    yield Contender(FIXED, [(level, _always(level)) for level in experiment.levels])
    if names_router(config, "learned"):
        outside = config.eval.checkpoint
        sources = {"learned": find_checkpoint(outside)[0]} if outside else experiment.dir.checkpoints
        yield from (_learned(experiment, name, folder) for name, folder in sources.items())
    for name, baseline in named_baselines(experiment).items():
        yield Contender(name, baseline.enter(ground))


def stand_in_notes(experiment: Experiment) -> list[str]:
    """What stood in for what, and so what the figures cannot show."""
    config, suite, baselines = experiment.config, experiment.suite, named_baselines(experiment).values()
    writer, notes = config.writer.local or (config.writer.server and config.writer.server.model), []
    if writer and (writing := [each.title for each in baselines if each.writes]):
        notes.append(
            f"{writer} stood in for the backbone's own models in every text-writing role of these routers: "
            f"{', '.join(writing)}. "
            "Those figures show the methods with this writer at its price, not as their authors ran them."
        )
    guiding = [each.title for each in baselines if each.guides(config)]
    if guiding and (suite.simulated or not suite.calls_backbone):
        notes.append(
            f"Nothing that {' or '.join(guiding)} hands to the backbone can change an outcome "
            "here, so only the choice of level is measured."
        )
    notes += [each.note for each in baselines if each.note]
    if config.eval.checkpoint and names_router(config, "learned"):
        notes.append("The learned router was trained in another run. Only its operating point was chosen here.")
    return notes


def _always(level: str) -> Start:
    return lambda task, seed: FixedRouter(level)


def _learned(experiment: Experiment, name: str, folder: Path) -> Contender:
    router, config, rules = load_router(folder), experiment.config, experiment.suite.rules
    if config.eval.checkpoint:
        router.routing = replace(
            router.routing,
            simulated=router.routing.simulated or experiment.suite.simulated,
            level_prices=rules.prices,
            level_specs=rules.levels,
            shared_cache=rules.shared_cache,
        )
    weights = router.routing.cost_weights
    spread = np.linspace(0, len(weights) - 1, config.eval.points).round().astype(int)
    points = [OperatingPoint(weights[index]) for index in spread]

    def start(point: OperatingPoint) -> Start:
        return lambda task, seed: router.start(point)

    starts = [(f"{name} at λ={point.cost_weight:.6g}", start(point)) for point in points]
    return Contender(name, starts, Checkpoint(folder, router.routing, points))
