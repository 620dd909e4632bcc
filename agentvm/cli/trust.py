from typing import Annotated

import typer

from agentvm.cli.options import CaFileOption, StackOption


def command(
    fingerprint: Annotated[
        str | None, typer.Argument(metavar="[FINGERPRINT]", help="Accept the node's certificate if it has this one.")
    ] = None,
    ca_file: CaFileOption = None,
    stack: StackOption = None,
) -> None:
    """Accept a Proxmox cluster's changed CA, after showing it. No token is sent until you have."""
    from agentvm.operations import trust
    from agentvm.project import Project

    trust.trust(Project.find().stack(stack), fingerprint, ca_file)
