from typing import Annotated

import typer

from agentvm.cli.options import GuestsArgument, StackOption, open_deployment


def command(
    guest: GuestsArgument = None,
    stack: StackOption = None,
    yes: Annotated[bool, typer.Option("--force", "--yes", "-y", help="Stop even if that interrupts a run.")] = False,
) -> None:
    """Shut guests down. They keep their disks. The gateway stops with the last of them."""
    from agentvm.operations import power
    from agentvm.operations.consent import Consent

    deployment = open_deployment(stack)
    power.stop(deployment, deployment.machines(guest), Consent(yes=yes))
