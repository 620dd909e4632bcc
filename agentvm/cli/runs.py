"""run, runs."""

import typer

app = typer.Typer()
