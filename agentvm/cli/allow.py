from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import GuestOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_result
from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: offer those denied.")] = None,
    guest: GuestOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them off, and cut their connections.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a guest's list, in the stack file and live."""
    from agentvm.operations import egress

    deployment = open_deployment(stack)
    guest = deployment.machine(guest).name
    if remove and not names:
        raise InputError("--remove: there is nothing to remove", "name what to take off the list")
    if names := names or _offer_denied_names(deployment, guest, as_json):
        entries = egress.change_allowlist(deployment, guest, names, remove=remove)
        text = f"{guest} may reach: {', '.join(entries) or 'nothing'}"
        print_result(as_json, {"guest": guest, "allow": entries}, text)


def _offer_denied_names(deployment: "Deployment", guest: str, as_json: bool) -> list[str]:
    """Ask about each denied host name separately, as the untrusted guest chose the names. Return those accepted."""
    from agentvm.operations import consent, egress

    counts = egress.most_denied_names(deployment, guest)
    if as_json:
        print_json({"guest": guest, "denied": [{"name": name, "count": count} for name, count in counts]})
    elif not counts:
        print(f"{guest} has not been refused any name lately.")
    elif consent.has_terminal():
        return [name for name, count in counts if typer.confirm(f"Allow {name}? It was refused {count} time(s).")]
    else:
        for name, count in counts:
            print(f"agentvm allow --guest {guest} {name} --stack {deployment.files.name}  # refused {count} time(s)")
    return []
