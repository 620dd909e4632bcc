"""harden, guard."""

import typer

app = typer.Typer()
