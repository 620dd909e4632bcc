"""start, stop."""

import typer

from agentvm.cli.options import GuestsArgument, StackOption, open_deployment

app = typer.Typer()


@app.command()
def start(guest: GuestsArgument = None, stack: StackOption = None) -> None:
    """Confirm the firewall, start guests, and wait for SSH."""
    from agentvm.workstation import lifecycle

    deployment = open_deployment(stack)
    lifecycle.start(deployment, deployment.machines(guest))


@app.command()
def stop(guest: GuestsArgument = None, stack: StackOption = None) -> None:
    """Shut guests down. They keep their disks. The gateway stops with the last of them."""
    from agentvm.workstation import lifecycle

    deployment = open_deployment(stack)
    lifecycle.stop(deployment, deployment.machines(guest))
