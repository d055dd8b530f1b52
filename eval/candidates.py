"""The checkpoints that could become `router/`, each tried on every task that it was not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from effort_router.core.config.evaluation import names_router
from effort_router.core.records import Split, Task
from effort_router.eval.contenders import play_entry
from effort_router.eval.head_to_head import Plays, play_curve
from effort_router.experiment.experiment import Experiment
from effort_router.routers import load_router
from effort_router.routers.baselines.interface import Curve
from effort_router.routers.learned import cross_fit
from effort_router.routers.learned.calibration import spread
from effort_router.routers.learned.routing import WARM, OperatingPoint, Routing
from effort_router.routers.learned.sources import find_checkpoint

if TYPE_CHECKING:
    from effort_router.routers.learned.router import LearnedRouter
    from effort_router.routers.learned.session import Session


def checkpoint_folders(experiment: Experiment) -> dict[str, Path]:
    """From the least trained to the most."""
    config, run = experiment.config, experiment.dir
    if not names_router(config, "learned"):
        return {}
    if config.eval.checkpoint:
        return {"learned": find_checkpoint(config.eval.checkpoint)[0]}
    if (run.path / WARM).exists():
        trained = {stage: folder for stage, folder in run.checkpoints.items() if getattr(config, stage).epochs}
        return {WARM: run.path / WARM} | trained
    if (run.path / cross_fit.FILE).exists():  # then sft/ is the warm start, which has seen the validation tasks
        return {WARM: run.checkpoints["sft"]}
    return run.checkpoints


@dataclass(frozen=True)
class Candidate:
    name: str
    folder: Path
    routing: Routing
    weights: list[float]  # that calibration tries, cheapest first
    shown: list[int]  # which of them make up its curve in the report
    plays: dict[Split, list[Plays]]  # at each of the weights, on tasks that calibration may use
    play_undrafted: Callable[[], dict[Split, list[Plays]]]  # the same for a caller that makes no drafts


def measures_training_tasks(experiment: Experiment) -> bool:
    """Lazy replay only estimates some levels of a training step, and an estimate proves nothing."""
    return experiment.suite.measures == "success" or not experiment.config.label.lazy


def try_out(experiment: Experiment, name: str, folder: Path) -> Candidate:
    """Where playing costs nothing, every cost weight of the checkpoint is tried."""
    router, suite, points = _load(experiment, folder), experiment.suite, experiment.config.eval.points
    weights = router.routing.cost_weights
    shown = spread(len(weights), points)
    if suite.calls_backbone:
        weights, shown = [weights[at] for at in shown], list(range(points))
    splits: list[Split] = ["validation"]
    fits = None
    if name == WARM:
        from effort_router.routers.learned.cross_fitted import CrossFitted

        fits = CrossFitted(experiment.dir.path, folder, router)
        if measures_training_tasks(experiment):
            splits.append("train")

    def played(drafts: bool) -> dict[Split, list[Plays]]:
        def start(weight: float, task: Task, seed: int) -> "Session":
            point = OperatingPoint(weight)
            session = fits.start(task.id, point) if fits else router.start(point, drafts=True)
            return session if drafts else session.without_drafts()

        title = name if drafts else f"{name}, no drafts,"
        return {x: play_curve(experiment, name, Curve(start, weights), x, f"{title} on {x} tasks") for x in splits}

    return Candidate(name, folder, router.routing, weights, shown, played(drafts=True), partial(played, drafts=False))


def on_test_tasks(experiment: Experiment, candidate: Candidate, places: list[int]) -> list[Plays]:
    """The checkpoint itself, at some of its weights."""
    router = _load(experiment, candidate.folder)
    weights = [candidate.weights[at] for at in places]
    curve = Curve(lambda weight, *_: router.start(OperatingPoint(weight), drafts=True), weights)
    return play_entry(experiment, candidate.name, curve, "test")


def _load(experiment: Experiment, folder: Path) -> "LearnedRouter":
    router, rules = load_router(folder), experiment.suite.rules
    if experiment.config.eval.checkpoint:
        router.routing = replace(
            router.routing,
            simulated=router.routing.simulated or experiment.suite.simulated,
            level_prices=rules.prices,
            level_specs=rules.levels,
            shared_cache=rules.shared_cache,
            effort_updates=rules.effort_updates,
        )
    return router
