"""workstation, join, computer."""

import os
from ipaddress import IPv4Network
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment, print_json
from agentvm.errors import UnreachableError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

app = typer.Typer()
workstation = typer.Typer(no_args_is_help=True, help="The addresses that may reach the guests.")
computer = typer.Typer(no_args_is_help=True, help="The computers whose keys the guests take.")
app.add_typer(workstation, name="workstation")
app.add_typer(computer, name="computer")


@workstation.command("add")
def add_workstation(
    entry: Annotated[str | None, typer.Argument(metavar="[ADDRESS|RANGE]", help="Default: this computer's.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let an address in, through the API and with no restart."""
    from agentvm.operations import workstations
    from agentvm.policy import spell

    added = workstations.add(_shareable(stack), None if entry is None else _range(entry))
    _report_workstations(stack, as_json, f"{spell(added)} may reach the guests.")


@workstation.command("remove")
def remove_workstation(
    entry: Annotated[str, typer.Argument(metavar="ADDRESS|RANGE")],
    force: Annotated[bool, typer.Option("--force", help="Even if this computer may be getting in by it.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take an entry off the list, unless that would lock this computer out."""
    from agentvm.operations import workstations

    workstations.remove(_shareable(stack), _range(entry), force=force)
    _report_workstations(stack, as_json, f"Removed {entry}. A connection that is open from there goes on.")


@workstation.command("list")
def list_workstations(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the entries, and which has this computer."""
    from agentvm.cli.tables import print_table
    from agentvm.operations import workstations
    from agentvm.policy import spell

    deployment = open_deployment(stack)
    network, own = deployment.stack.network, workstations.own_address(deployment)
    mine = [entry for entry in network.workstations if own and own in entry]
    if as_json:
        entries = list(map(spell, network.workstations))
        print_json({"workstations": entries, "jump": network.jump, "address": own and str(own), "listed": bool(mine)})
        return
    who = "the jump host" if network.jump else "this computer"
    print_table(("", ""), [(spell(entry), who if entry in mine else "") for entry in network.workstations])
    if own and not mine:
        print(f"{who.capitalize()} is {own}, which is not listed.")


@app.command()
def join(
    name: Annotated[str | None, typer.Option(help="What to call this computer. Default: its host name.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol this computer, in a clone of the project, with an SSH key of its own."""
    from agentvm.cli import typed
    from agentvm.engine.cli import TOKEN_VARIABLE
    from agentvm.guest.deployment import Deployment
    from agentvm.operations import computers as joining
    from agentvm.project import Project, computers
    from agentvm.project.keys import fingerprint

    files = Project.around(Project.locate().root).stack(stack)  # Joining a project needs no approval, and gives it.
    joining.require_shareable(deployment := Deployment(files, files.load()))
    computers.require_roster(deployment.files)
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or typed.token(deployment.files.kept_token())
    name = joining.join(deployment, name, token)
    roster = computers.require_roster(deployment.files)
    key, steps = fingerprint(roster.computers[name].login), _next_steps(deployment, name)
    if as_json:
        print_json({"name": name, "fingerprint": key, "admitted": roster.is_admitted(name), "next": steps})
        return
    print(f"This computer is {name}, with the key {key}." + (" Next:" if steps else " It has been admitted."))
    for number, step in enumerate(steps, 1):
        print(f"  {number}. {step}")


@computer.command("list")
def list_computers(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the computers that have joined."""
    from agentvm.cli.tables import print_table
    from agentvm.project import computers
    from agentvm.project.keys import Identity, fingerprint

    files = _shareable(stack).files
    roster = computers.require_roster(files)
    own = roster.name_of(Identity(files).login_key().public) if files.used else None
    keys = {name: fingerprint(entry.login) for name, entry in roster.computers.items()}
    if as_json:
        rows = [{"name": name, "fingerprint": key, "admitted": roster.is_admitted(name)} for name, key in keys.items()]
        print_json({"computers": rows, "this": own})
        return
    states = {name: "admitted" if roster.is_admitted(name) else "waits for `up`" for name in keys}
    print_table(
        ("Computer", "Key", "State", ""),
        [(name, key, states[name], "this computer" if name == own else "") for name, key in keys.items()],
    )


@computer.command("remove")
def remove_computer(name: str, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Revoke a computer's keys, at once in the machines that are running."""
    from agentvm.operations import computers as joining

    deployment = _shareable(stack)
    untold = joining.remove(deployment, name)
    if as_json:
        print_json({"removed": name, "still_admitted_by": untold})
    else:
        print(f"Removed {name}. Commit stacks/{deployment.files.roster_file.name}.")
        print("It still has its API token: if it is in other hands, replace that token in Proxmox.")
        if untold:
            print(f"Until the next `agentvm up`, it can still log in to: {', '.join(untold)}")
    raise typer.Exit(UnreachableError.exit_status if untold else 0)


def _shareable(stack: str | None) -> "Deployment":
    from agentvm.operations import computers as joining

    joining.require_shareable(deployment := open_deployment(stack))
    return deployment


def _range(entry: str) -> IPv4Network:
    from agentvm.cli import typed
    from agentvm.spec import values

    network: IPv4Network = typed.value("the workstation", values.Range, entry)
    return network


def _report_workstations(stack: str | None, as_json: bool, said: str) -> None:
    if as_json:
        list_workstations(stack, as_json)
    else:
        print(f"{said} Commit the stack file.")


def _next_steps(deployment: "Deployment", name: str) -> list[str]:
    from agentvm.operations import workstations
    from agentvm.project import computers

    steps = []
    if not computers.require_roster(deployment.files).is_admitted(name):
        steps += [
            "Here: add and commit stacks/, and push.",
            "On a computer that has the stack's state: pull, run `agentvm up`, add and commit stacks/, and push.",
            "Here: pull.",
        ]
    network, own = deployment.stack.network, workstations.own_address(deployment)
    if own and not network.jump and not any(own in entry for entry in network.workstations):
        steps.append(f"Here: run `agentvm workstation add`, as {own} is not listed, and commit the stack file.")
    return steps
