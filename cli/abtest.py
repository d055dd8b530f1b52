"""The command that judges a router on live traffic."""

import json
from pathlib import Path
from typing import Annotated

import typer

from effort_router.core.errors import exit_on_user_error

app = typer.Typer()


@app.command()
def abtest(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Logs of `serve`, which may be compressed.")],
    outcomes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table with the columns conversation and success.")
    ] = None,
    tolerance: Annotated[float, typer.Option(help="The share of tasks that the router may lose.")] = 0.01,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
    page: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML page with plots.")] = None,
) -> None:
    """Compare the proxy's routed and control arms, and say whether to adopt the router, continue or stop."""
    from effort_router.cli.screen import draw, say
    from effort_router.core.progress import note
    from effort_router.eval.abtest.page import check_replaceable, write_page
    from effort_router.eval.abtest.report import report_on

    with exit_on_user_error():
        if page:
            check_replaceable(page)
        report = report_on(logs, outcomes, tolerance)
        if page:
            write_page(page, report)
            note(f"Wrote {page}.")
    if as_json:
        print(json.dumps(report.as_json(), indent=2))
        return
    for table in report.tables:
        draw(table)
    if report.notes:
        say(*report.notes, "")
    say(*report.results.problems.values(), style="yellow")
    say(*report.verdict, style="bold")
