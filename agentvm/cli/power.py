"""start, stop."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.consent import confirm_interruption
from agentvm.cli.options import GuestsArgument, StackOption, open_deployment
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

app = typer.Typer()


@app.command()
def start(guest: GuestsArgument = None, stack: StackOption = None) -> None:
    """Confirm the firewall, start the gateway and then the guests, and name the runs that can be resumed."""
    from agentvm.operations import power

    deployment = open_deployment(stack)
    running: list[str] = []
    try:
        power.start(deployment, deployment.machines(guest), running)
    finally:
        if running:
            _collect_runs(deployment, running)


@app.command()
def stop(
    guest: GuestsArgument = None,
    stack: StackOption = None,
    force: Annotated[bool, typer.Option("--force", "--yes", "-y", help="Stop even if that interrupts a run.")] = False,
) -> None:
    """Shut guests down. They keep their disks. The gateway stops with the last of them."""
    from agentvm.operations import power

    deployment = open_deployment(stack)
    power.stop(deployment, deployment.machines(guest), None if force else confirm_interruption)


def _collect_runs(deployment: "Deployment", guests: list[str]) -> None:
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Outcome

    news = follow.collect(deployment, guests)
    for record in news.collected:
        if record.outcome is Outcome.INTERRUPTED:
            again = f"agentvm run --stack {deployment.files.name} --resume {record.id}"
            print(f"Run {record.id} on {record.guest} was interrupted. To go on: {again}")
        else:
            print(f"Run {record.id} on {record.guest} has ended: {record.outcome}.")
    for guest, error in news.silent.items():
        progress.say(printable(f"warning: {guest}'s runs are left for `agentvm runs` to collect: {error.cause}"))
