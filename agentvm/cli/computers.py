"""workstation add, join."""

import typer

app = typer.Typer()
