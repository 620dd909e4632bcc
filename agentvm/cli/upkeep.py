"""update, trust."""

from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import StackOption

app = typer.Typer()


@app.command()
def trust(
    fingerprint: Annotated[
        str | None, typer.Argument(metavar="[FINGERPRINT]", help="Accept the node's certificate if it has this one.")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pin this CA: a copy of /etc/pve/pve-root-ca.pem.")
    ] = None,
    stack: StackOption = None,
) -> None:
    """Accept a Proxmox cluster's changed CA, after showing it. No token is sent until you have."""
    from agentvm.cli import second_contact
    from agentvm.project import Project

    second_contact.run(Project.find().stack(stack), fingerprint, ca_file)
