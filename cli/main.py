"""The `effort-router` command. Each command imports what it needs when it runs, so `--help` is instant."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from effort_router.cli import abtest, pipeline
from effort_router.core.errors import exit_on_user_error
from effort_router.core.heap import skip_collection_at_exit
from effort_router.core.numerics import configure_numerics

app = typer.Typer(
    help="Train a small model to choose an LLM agent's reasoning effort at each step.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(pipeline.app)
app.add_typer(abtest.app)

Checkpoint = Annotated[str, typer.Argument(help="A checkpoint folder, a run directory or a Hub id.")]
CostWeight = Annotated[
    float | None,
    typer.Option(min=0, help="Route at this cost weight from the report, not at the saved operating point."),
]
Point = Annotated[
    Literal["safe", "likely", "thrifty"] | None,
    typer.Option(help="Route at this operating point from the report. The default is safe."),
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"effort-router {version('effort-router')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    configure_numerics()
    skip_collection_at_exit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


@app.command()
def route(
    checkpoint: Checkpoint,
    file: Annotated[Path, typer.Argument(help='JSONL with one {"messages": [...]} per line, and perhaps a "draft".')],
    why: Annotated[bool, typer.Option("--why", help="Add the figures that chose the level.")] = False,
    point: Point = None,
    cost_weight: CostWeight = None,
) -> None:
    """Print a level and scores for each conversation in a file."""
    from effort_router.cli.route import route_file

    with exit_on_user_error():
        route_file(checkpoint, file, why, cost_weight, point)


@app.command()
def serve(
    context: typer.Context,
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base URL that the agent uses today.")],
    checkpoint: Annotated[
        str | None, typer.Argument(help="A checkpoint folder, a run directory or a Hub id. With none, only record.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Route or record requests for this model. Others pass through.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8100,
    host: Annotated[str, typer.Option(help="Any but loopback needs a key in EFFORT_ROUTER_API_KEY.")] = "127.0.0.1",
    share: Annotated[float, typer.Option(help="Route this share of conversations. 0 decides without applying.")] = 1,
    point: Point = None,
    cost_weight: CostWeight = None,
    effort_updates: Annotated[
        bool | None,
        typer.Option(help="Change effort inside the conversation, which keeps the cache. By default as in training."),
    ] = None,
    level: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="What a level is: an effort, a model, or {model:, params:, price:}."),
    ] = None,
    price: Annotated[
        str | None, typer.Option(help="The model's USD per million tokens: '{input: 1, cached: 0.1, output: 8}'.")
    ] = None,
    router_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A vLLM server that serves the checkpoint, in place of this process."),
    ] = None,
    deadline: Annotated[
        float | None, typer.Option(help="Seconds to wait for the router: 2, or 30 if it writes a rationale first.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(help="Append a JSON line for each request. With no checkpoint: traffic.jsonl.")
    ] = None,
    log_text: Annotated[
        bool | None, typer.Option(help="Also log the request and the reply. By default only with no checkpoint.")
    ] = None,
    max_body_mb: Annotated[float, typer.Option(help="Refuse larger requests.")] = 32,
    memory_mb: Annotated[float, typer.Option(help="For what is remembered of conversations.")] = 256,
) -> None:
    """Run a proxy for OpenAI's and Anthropic's APIs that sets the level of each request, or only records."""
    from effort_router.serving.serve import serve

    with exit_on_user_error():
        serve(context.params)


@app.command()
def publish(
    run_dir: Annotated[Path, typer.Argument(help="A run directory.")],
    repo_id: Annotated[str, typer.Argument(help="The repository, such as your-name/my-router.")],
    stage: Annotated[
        Literal["sft", "grpo"] | None, typer.Option(help="This stage's checkpoint, not the one that the run chose.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it.")] = False,
    data: Annotated[str | None, typer.Option(help="For the card: the training data's source and licence.")] = None,
    licence: Annotated[
        str | None, typer.Option("--license", help="The Hub's id of a licence. By default the base model's.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the card, and upload nothing.")] = False,
) -> None:
    """Upload a run's router and its model card to the Hugging Face Hub."""
    from effort_router.eval.report.findings import read_findings
    from effort_router.training.hub.publish import Options, publish

    with exit_on_user_error():
        publish(run_dir, repo_id, Options(stage, public, data, licence, dry_run), read_findings)
