"""The commands that make a router."""

from typing import Annotated

import typer

from effort_router.core.errors import exit_on_user_error

app = typer.Typer()

Source = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A YAML file, or a shipped recipe: demo, recorded, qwen3 or paper.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as env.path=runs.csv.")
]


def _add_pipeline_command(name: str, stage: str | None, description: str) -> None:
    @app.command(name, help=description)
    def command(config: Source, overrides: Overrides = None) -> None:
        from effort_router.cli.stages import run_stages

        with exit_on_user_error():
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


@app.command()
def simulate(port: Annotated[int, typer.Option(min=0, max=65535)] = 8000) -> None:
    """Serve the simulated backbone on 127.0.0.1."""
    import uvicorn

    from effort_router.envs.builtin.server import create_app

    uvicorn.run(create_app(), host="127.0.0.1", port=port, access_log=False)
