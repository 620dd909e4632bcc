"""snapshot, snapshots, rollback, rebuild."""

import typer

app = typer.Typer()
