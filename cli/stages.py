"""Running the stages in order."""

from collections.abc import Sequence
from itertools import takewhile
from pkgutil import resolve_name

from effort_router.cli.folds import cross_validate
from effort_router.cli.show import show_results
from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError
from effort_router.core.heap import import_for_good
from effort_router.core.progress import note
from effort_router.eval.contenders import check_routers
from effort_router.eval.previous import check_previous
from effort_router.experiment.experiment import Experiment, open_experiment
from effort_router.routers.learned.sources import check_base
from effort_router.training.requirements import check_requirements

# By name, so that torch is imported only when a stage needs it.
FUNCTIONS = {
    "collect": "effort_router.data_pipeline.collect:collect",
    "label": "effort_router.data_pipeline.labelling.label:label",
    "rationales": "effort_router.data_pipeline.rationales:write_rationales",
    "sft": "effort_router.training.sft:train_sft",
    "grpo": "effort_router.training.grpo:train_grpo",
    "eval": "effort_router.eval.evaluate:evaluate",
}


def run_stages(source: str, overrides: Sequence[str], only: str | None = None) -> None:
    """Runs every stage that is not yet done, or runs stage `only` whether it is done or not."""
    config = load_config(source, overrides)
    if config.folds and only not in (None, "eval"):
        raise UserError(f"folds goes with `run` or `eval`, which run every stage in each fold, not with `{only}`")
    if config.folds and config.eval.previous:
        raise UserError("eval.previous compares two saved routers, and a run with folds saves none")
    if config.folds and "label" in config.env.source.needs:
        # Held-out steps need every sample, and each step is held out once.
        config = config.model_copy(update={"label": config.label.model_copy(update={"lazy": False})})
    with open_experiment(config) as experiment:
        note(f"Run directory {experiment.dir.path}")
        for line in experiment.for_stage("eval").suite.notes:
            note(line)
        if config.folds:
            if experiment.suite.bought_in:  # the budget picks the tasks once, for all folds
                _run(experiment, last=experiment.suite.bought_in)
            cross_validate(experiment.for_stage("eval"), config.folds, _run)
        else:
            _run(experiment, only or "eval", alone=bool(only))
        if config.folds or experiment.dir.is_done("eval"):
            show_results(experiment)


def run_stage(experiment: Experiment, stage: str) -> None:
    if stage in ("sft", "grpo"):
        import_for_good("effort_router.training.sft")  # it needs nearly every library that GRPO does
    with experiment.dir.running(stage):
        resolve_name(FUNCTIONS[stage])(experiment.for_stage(stage))


def _run(experiment: Experiment, last: str = "eval", alone: bool = False) -> None:
    """Runs what is not yet done up to stage `last`, or that stage `alone`."""
    stages = [last] if alone else [*experiment.dir.needs(last), last]
    done = [] if alone else list(takewhile(experiment.dir.is_done, stages))
    todo = stages[len(done) :]
    # What can be found wrong now is found before any call is paid for.
    if alone:
        experiment.dir.check_ready_for(last)
    if "sft" in todo:
        check_base(experiment.config.router)
    if "eval" in todo:
        check_routers(experiment)
        check_previous(experiment)
    for stage in todo:
        check_requirements(experiment.config, stage)

    splits = experiment.for_stage("eval").splits
    note("Tasks: " + ", ".join(f"{len(tasks):,} {name}" for name, tasks in splits.items()) + ".")
    for stage in done:
        note(f"{stage}: already done")
    for stage in todo:
        run_stage(experiment, stage)
