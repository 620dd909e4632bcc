"""repo add, repo remove."""

import typer

app = typer.Typer()
