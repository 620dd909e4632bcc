import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_result, print_table
from agentvm.errors import UnreachableError

group = typer.Typer(no_args_is_help=True, help="The computers whose keys the guests take.")


@group.command("list")
def list_computers(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the computers that have joined."""
    from agentvm.operations import computers

    members, own_name = computers.list_members(open_deployment(stack))
    if as_json:
        print_json({"computers": list(map(vars, members)), "this": own_name})
        return
    rows = []
    for member in members:
        state = "admitted" if member.admitted else "waits for `up`"
        rows.append((member.name, member.fingerprint, state, "this computer" if member.name == own_name else ""))
    print_table(("Computer", "Key", "State", ""), rows)


@group.command()
def remove(name: str, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Revoke a computer's keys, at once in the machines that are running."""
    from agentvm.operations import computers

    deployment = open_deployment(stack)
    not_updated = computers.remove(deployment, name)
    text = f"Removed {name}. Commit stacks/{deployment.files.roster_file.name}.\n"
    text += "It still has its API token: if it is in other hands, replace that token in Proxmox."
    if not_updated:
        text += f"\nUntil the next `agentvm up`, it can still log in to: {', '.join(not_updated)}"
    print_result(as_json, {"removed": name, "still_admitted_by": not_updated}, text)
    raise typer.Exit(UnreachableError.exit_status if not_updated else 0)
