"""The routers that `routers=[…]` names, checked and played."""

from pathlib import Path

from effort_router.core.config.evaluation import names_router
from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.messages import transcript
from effort_router.core.records import Split, Trajectory
from effort_router.eval.head_to_head import Plays, labelled, play, play_curve, play_in_order
from effort_router.eval.outcomes import FIXED
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines import BASELINES
from effort_router.routers.baselines.interface import Baseline, Curve, Points, Remembering, Start
from effort_router.routers.fixed import FixedRouter
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.sources import check_base, find_checkpoint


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
    has_labels = suite.knows_outcomes or "label" in experiment.dir.needs("eval") or experiment.dir.is_done("label")
    for name, baseline in baselines.items():
        if baseline.needs_outcomes and not suite.knows_outcomes:
            raise UserError(f"the {name} needs every level's outcome in advance, so it runs only on recorded runs")
        if baseline.needs_labels and not has_labels:
            raise UserError(f"{name} learns from labelled steps; run `effort-router collect` and `label` first")
        baseline.check(config, suite)
    if writing and config.writer.local:
        try:
            check_base(RouterConfig(base=config.writer.local))
        except UserError as error:
            raise UserError(str(error).replace("router.base", "writer.local")) from None
    if config.eval.checkpoint and names_router(config, "learned"):
        _check_outside_checkpoint(experiment, *find_checkpoint(config.eval.checkpoint))


def check_levels(experiment: Experiment, routing: Routing, setting: str) -> None:
    if routing.levels != experiment.levels:
        raise UserError(
            f"{setting} chooses among {', '.join(routing.levels)}, but the levels here are "
            f"{', '.join(experiment.levels)}; give this backbone's levels the same names, in the same order"
        )


def _check_outside_checkpoint(experiment: Experiment, folder: Path, routing: Routing) -> None:
    check_levels(experiment, routing, "eval.checkpoint")
    if seen := seen_test_tasks(experiment, folder):
        raise UserError(
            f"eval.checkpoint was trained or calibrated on {len(seen):,} of this run's test tasks; "
            f"use the seed and split of {folder.parent}"
        )


def seen_test_tasks(experiment: Experiment, checkpoint: Path) -> set[str]:
    """The ids of those that another run learned from, as far as the run directory around its checkpoint shows."""
    file = checkpoint.parent / experiment.dir.trajectories.name
    if not file.exists():
        return set()
    by_id = {each.task_id: transcript(each.messages) for each in read_jsonl(file, Trajectory)}
    texts = set(by_id.values())  # a logged conversation may have had another id
    logged = {each.task_id for each in experiment.suite.references if transcript(each.messages) in texts}
    tasks = experiment.splits["test"]
    return {task.id for task in tasks if task.id in logged or (task.id in by_id and task.prompt in by_id[task.id])}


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


def play_fixed(experiment: Experiment, split: Split) -> list[Plays]:
    def always(level: str) -> Start:
        return lambda task, seed: FixedRouter(level)

    return play_entry(experiment, FIXED, [(level, always(level)) for level in experiment.levels], split)


def play_entry(experiment: Experiment, name: str, entry: Points | Curve | Remembering, split: Split) -> list[Plays]:
    title = f"{name} on {split} tasks"
    if isinstance(entry, Remembering):
        return play_in_order(experiment, entry, split, title)
    if isinstance(entry, Curve):
        played = zip(play_curve(experiment, name, entry, split, title), entry.weights, strict=True)
        return [labelled(policy, f"{name} at λ={weight:.6g}") for policy, weight in played]
    by_label = play(experiment, dict(entry), split, title)  # equal points play once
    return [by_label[label] for label, _ in entry]
