"""Running the stages in order, and showing the results."""

from collections.abc import Sequence
from pkgutil import resolve_name

from rich import box
from rich.console import Console
from rich.table import Table

from effort_router.core.files import read_json
from effort_router.core.progress import note
from effort_router.core.recipes import load_config
from effort_router.core.run_dir import STAGES
from effort_router.envs.experiment import Experiment, open_experiment
from effort_router.eval.results import Results
from effort_router.eval.summary import heading, headline_tables, verdict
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
            _show_results(experiment)


def run_stage(experiment: Experiment, stage: str) -> None:
    with experiment.dir.running(stage):
        resolve_name(FUNCTIONS[stage])(experiment)


def _show_results(experiment: Experiment) -> None:
    results = read_json(experiment.dir.results, Results)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"\n{heading(results)}\n", style="bold")
    for each in headline_tables(results):
        table = Table(title=each.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(each.header):
            table.add_column(name, justify="right" if index else "left", overflow="fold", no_wrap=not index)
        for row in each.rows:
            table.add_row(*row)
        console.print(table, "")
    for line in (*verdict(results), *results.notes):
        console.print(line, soft_wrap=True)
    console.print(f"\nRouter: {experiment.dir.router}\nReport: {experiment.dir.report}", soft_wrap=True)
