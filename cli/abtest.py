"""The command that judges a router on live traffic."""

import typer

app = typer.Typer()
