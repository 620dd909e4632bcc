"""jail."""

import typer

app = typer.Typer()
