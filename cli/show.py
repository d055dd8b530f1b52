"""Results in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from effort_router.core.files import read_json
from effort_router.core.text import printable
from effort_router.eval.report.summary import heading, headline_tables, verdict
from effort_router.eval.results import Results
from effort_router.experiment.experiment import Experiment


def show_results(experiment: Experiment) -> None:
    results = read_json(experiment.dir.results, Results)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"\n{printable(heading(results))}\n", style="bold")
    for each in headline_tables(results):
        table = Table(title=each.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(each.header):
            table.add_column(printable(name), justify="right" if index else "left", overflow="fold", no_wrap=not index)
        for row in each.rows:
            table.add_row(*map(printable, row))
        console.print(table, "")
    for line in (*verdict(results), *results.notes):
        console.print(printable(line), soft_wrap=True)
    router = f"\nRouter: {experiment.dir.router}" if results.deployment.checkpoint else ""
    console.print(f"{router}\nReport: {experiment.dir.report}", soft_wrap=True)
