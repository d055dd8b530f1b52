"""Results in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from effort_router.core import text
from effort_router.core.files import read_json
from effort_router.core.text import printable
from effort_router.eval.report.summary import findings, heading, headline_tables
from effort_router.eval.report.verdict import advice, commands, points_table, today
from effort_router.eval.results import Results
from effort_router.experiment.experiment import Experiment


def show_results(experiment: Experiment) -> None:
    results = read_json(experiment.dir.results, Results)
    console = Console(markup=False, highlight=False, emoji=False)

    def say(*lines: str, style: str | None = None) -> None:
        for line in lines:
            console.print(printable(line), soft_wrap=True, style=style)

    say("", heading(results), "", style="bold")
    say(today(results), "")
    if points := points_table(results):
        console.print(_drawn(points), "")
    say(*advice(results))
    for purpose, command in commands(results).items():
        say("", f"{purpose}:", f"  {command}")
    say("", *results.notes, "")
    say("For researchers", "", style="bold")
    for table in headline_tables(results):
        console.print(_drawn(table), "")
    say(*findings(results), "")
    if results.deployment.checkpoint:
        say(f"Router: {experiment.dir.router}")
    say(f"Report: {experiment.dir.report}")


def _drawn(table: text.Table) -> Table:
    drawn = Table(
        title=printable(table.title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False
    )
    for index, name in enumerate(table.header):
        drawn.add_column(printable(name), justify="right" if index else "left", overflow="fold", no_wrap=not index)
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    return drawn
