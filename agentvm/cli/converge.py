"""up, down, prune, setup."""

from typing import Annotated

import typer

from agentvm.cli import report
from agentvm.cli.consent import confirm_interruption, confirm_removal
from agentvm.cli.options import ForceOption, JsonOption, StackOption, YesOption, open_deployment, print_json
from agentvm.text import printable

app = typer.Typer()


@app.command()
def up(
    stack: StackOption = None,
    uplink: Annotated[
        bool | None, typer.Option("--uplink/--no-uplink", help="Set the local host's `uplink` in the stack first.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Verify the guests afterwards.")] = True,
    force: ForceOption = False,
    yes: YesOption = False,
) -> None:
    """Install what is missing, converge the stack, and verify its guests."""
    from agentvm.operations import up as lifecycle
    from agentvm.operations import update
    from agentvm.project import Project, edit

    if uplink is not None:
        edit.set_key(Project.find().stack(stack), ("host", "uplink"), uplink)
    deployment = open_deployment(stack)
    lifecycle.up(deployment, force=force, confirm_interruption=None if force or yes else confirm_interruption)
    if update.is_gateway_due(deployment):
        update.renew_gateway(deployment)
    if verify and deployment.stack.guests:
        report.verify(stack=deployment.files.name)
    for name in deployment.stack.guests:
        print(f"\nTo get in: agentvm ssh --stack {deployment.files.name} {name}")


@app.command()
def down(
    stack: StackOption = None,
    force: ForceOption = False,
    yes: YesOption = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Remove all that agentvm made, keys and caches too, and list what it cannot.")
    ] = False,
) -> None:
    """Destroy the stack's guests. The baked image stays, so the next `up` is quick."""
    from agentvm.operations import uninstall
    from agentvm.operations import up as lifecycle

    deployment = open_deployment(stack)
    if not everything:
        lifecycle.down(deployment, force=force)
        return
    left = uninstall.leave(deployment, force=force, confirm=lambda what: confirm_removal(what, force or yes))
    lines = [f"Removed {what}" for what in left.removed] or ["There was nothing to remove."]
    lines += ["", "These are left for you to remove:"] if left.remainders else []
    for remainder in left.remainders:
        lines += ["", f"{remainder.what}:", *(f"    {command}" for command in remainder.commands)]
    print(printable("\n".join(lines)))


@app.command()
def prune(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Remove the cached images that nothing uses."""
    from agentvm.operations import lock

    deployment = open_deployment(stack)
    with lock.exclusive(deployment):
        removed = deployment.host.images.prune(deployment.stack)
    if as_json:
        print_json({"removed": removed})
    else:
        print("\n".join(f"Removed {image}" for image in removed) or "Nothing to remove.")


@app.command()
def setup(stack: StackOption = None) -> None:
    """Install the Pulumi CLI and the system packages, and do no more."""
    from agentvm.operations import setup

    setup.prepare(open_deployment(stack).host)
