"""The commands that make a router. Each imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from effort_router.core.errors import exit_on_user_error
from effort_router.core.progress import show

app = typer.Typer()

Source = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG", help="A YAML file, or a shipped recipe such as demo, questions, logs or recorded."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as env.path=runs.csv.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say which hosts would get text and about what the whole run would cost.")
]


def _add_pipeline_command(name: str, stage: str | None, description: str) -> None:
    @app.command(name, help=description)
    def command(config: Source, overrides: Overrides = None, dry_run: DryRun = False) -> None:
        with exit_on_user_error():
            if dry_run:
                from effort_router.core.config.recipes import load_config
                from effort_router.data_pipeline.preflight.forecast import forecast

                show(*forecast(load_config(config, overrides or [])))
            else:
                from effort_router.cli.stages import run_stages

                run_stages(config, overrides or [], stage)


_add_pipeline_command("run", None, "Run every stage that is not yet done.")
for _stage, _description in {
    "collect": "Phase 1: find each task's shortest successful trajectory.",
    "label": "Phase 2: replay every step at each level.",
    "rationales": "Phase 3: explain each training step's level.",
    "sft": "Train the router on the labelled steps.",
    "grpo": "Train it further on whole episodes.",
    "eval": "Choose a checkpoint, test it and write the report.",
}.items():
    _add_pipeline_command(_stage, _stage, _description)


@app.command("import")
def import_(
    sources: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders or Hub datasets of logs.")],
    out: Annotated[Path | None, typer.Option(help="The JSONL file of trajectories to write.")] = None,
    tools: Annotated[Path | None, typer.Option(help="JSON tool schemas, for conversations that have none.")] = None,
    outcomes: Annotated[Path | None, typer.Option(help="A table with the columns conversation and success.")] = None,
    write_tools: Annotated[Path | None, typer.Option(help="Draft the missing tool schemas from the calls.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the files to write, if they exist.")] = False,
) -> None:
    """Turn agent logs into trajectories."""
    from effort_router.data_pipeline.importing import import_logs

    with exit_on_user_error():
        show(*import_logs(sources, out, tools, force, outcomes, write_tools))


@app.command()
def doctor(config: Source, overrides: Overrides = None) -> None:
    """Check that the backbone answers, honours effort and reports usage."""
    from effort_router.core.config.recipes import load_config
    from effort_router.data_pipeline.preflight.doctor import examine

    with exit_on_user_error():
        settings = load_config(config, overrides or [])
        if not examine(settings, lambda role, finding: show(f"{finding.status:<8}{role}: {finding.text}")):
            raise SystemExit(1)


@app.command()
def simulate(port: Annotated[int, typer.Option(min=0, max=65535)] = 8000) -> None:
    """Serve the simulated backbone on 127.0.0.1."""
    from effort_router.envs.builtin.server import serve_simulator

    with exit_on_user_error():
        serve_simulator(port)
