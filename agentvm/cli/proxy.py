from pathlib import Path

import typer

SETTINGS = {"hidden": True}


def command(project: Path, stack: str, guest: str) -> None:
    """Relay an SSH connection to a guest. The Include file runs this, so it stays valid when the route changes."""
    from agentvm.operations import ssh

    raise typer.Exit(ssh.proxy(project, stack, guest))
