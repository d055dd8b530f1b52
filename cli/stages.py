"""Running the stages in order."""

from collections.abc import Sequence
from pkgutil import resolve_name

from effort_router.cli.show import show_results
from effort_router.core.progress import note
from effort_router.core.recipes import load_config
from effort_router.core.run_dir import STAGES
from effort_router.envs.experiment import Experiment, open_experiment
from effort_router.routers.sources import check_base

# By name, so that torch is imported only when a stage needs it.
FUNCTIONS = {
    "collect": "effort_router.data_pipeline.collect:collect",
    "label": "effort_router.data_pipeline.label:label",
    "rationales": "effort_router.data_pipeline.rationales:write_rationales",
    "sft": "effort_router.training.sft:train_sft",
    "grpo": "effort_router.training.grpo:train_grpo",
    "eval": "effort_router.eval.evaluate:evaluate",
}


def run_stages(source: str, overrides: Sequence[str], only: str | None = None) -> None:
    """Runs every stage that is not yet done, or runs stage `only` whether it is done or not."""
    with open_experiment(load_config(source, overrides)) as experiment:
        todo = [only] if only else [stage for stage in STAGES if not experiment.dir.is_done(stage)]
        if only:
            experiment.dir.check_ready_for(only)
        if "sft" in todo:  # before any call is paid for
            check_base(experiment.config.router)
        sizes = ", ".join(f"{len(tasks):,} {name}" for name, tasks in experiment.splits.items())
        for line in (f"Run directory {experiment.dir.path}; tasks: {sizes}.", *experiment.suite.notes):
            note(line)
        for stage in [only] if only else STAGES:
            if stage in todo:
                run_stage(experiment, stage)
            else:
                note(f"{stage}: already done")
        if experiment.dir.is_done("eval"):
            show_results(experiment)


def run_stage(experiment: Experiment, stage: str) -> None:
    with experiment.dir.running(stage):
        resolve_name(FUNCTIONS[stage])(experiment)
