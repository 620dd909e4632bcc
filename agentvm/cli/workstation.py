from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table

group = typer.Typer(no_args_is_help=True, help="The addresses that may reach the guests.")


@group.command()
def add(
    entry: Annotated[str | None, typer.Argument(metavar="[ADDRESS|RANGE]", help="Default: this computer's.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let an address in, through the API and with no restart."""
    from agentvm.operations import workstations
    from agentvm.policy import format_network

    added = workstations.add(open_deployment(stack), entry)
    _print_change(stack, as_json, f"{format_network(added)} may reach the guests.")


@group.command()
def remove(
    entry: Annotated[str, typer.Argument(metavar="ADDRESS|RANGE")],
    force: Annotated[bool, typer.Option("--force", help="Even if this computer may be getting in by it.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take an entry off the list, unless that would lock this computer out."""
    from agentvm.operations import workstations

    workstations.remove(open_deployment(stack), entry, force=force)
    _print_change(stack, as_json, f"Removed {entry}. A connection that is open from there goes on.")


@group.command("list")
def list_workstations(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the entries, and which has this computer."""
    from agentvm.operations import workstations
    from agentvm.policy import format_network

    deployment = open_deployment(stack)
    network, own = deployment.stack.network, workstations.own_address(deployment)
    mine = [entry for entry in network.workstations if own and own in entry]
    if as_json:
        entries = list(map(format_network, network.workstations))
        print_json({"workstations": entries, "jump": network.jump, "address": own and str(own), "listed": bool(mine)})
        return
    who = "the jump host" if network.jump else "this computer"
    print_table(("", ""), [(format_network(entry), who if entry in mine else "") for entry in network.workstations])
    if own and not mine:
        print(f"{who.capitalize()} is {own}, which is not listed.")


def _print_change(stack: str | None, as_json: bool, message: str) -> None:
    if as_json:
        list_workstations(stack, as_json)
    else:
        print(f"{message} Commit the stack file.")
