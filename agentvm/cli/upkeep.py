"""update, trust."""

import typer

app = typer.Typer()
