"""The `effort-router` command. Each command imports what it needs when it runs, so `--help` is instant."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from effort_router.cli import pipeline
from effort_router.core.errors import exit_on_user_error

app = typer.Typer(
    help="Train a small model to choose an LLM agent's reasoning effort at each step.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(pipeline.app)


@app.callback()
def _print_on_any_terminal() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


@app.command()
def route(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint folder, a run directory or a Hub id.")],
    file: Annotated[Path, typer.Argument(help='JSONL with one {"messages": [...]} per line.')],
    why: Annotated[bool, typer.Option("--why", help="Add the router's rationale.")] = False,
    cost_weight: Annotated[
        float | None,
        typer.Option(min=0, help="Route at this cost weight from the report, not at the saved operating point."),
    ] = None,
) -> None:
    """Print a level and scores for each conversation in a file."""
    from effort_router.cli.route import route_file

    with exit_on_user_error():
        route_file(checkpoint, file, why, cost_weight)
