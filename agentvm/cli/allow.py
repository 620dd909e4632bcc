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
    run: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Only until this run ends. The stack file is not changed.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them off, and cut their connections.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a guest's list, in the stack file and live, or grant it names for one run."""
    from agentvm.operations import egress

    deployment = open_deployment(stack)
    if run is not None:
        _change_run(deployment, run, guest, names or [], remove=remove, as_json=as_json)
        return
    guest = deployment.machine(guest).name
    if remove and not names:
        raise InputError("--remove: there is nothing to remove", "name what to take off the list")
    if names := names or _offer_denied_names(deployment, guest, f"--guest {guest}", as_json):
        entries = egress.change_allowlist(deployment, guest, names, remove=remove)
        text = f"{guest} may reach: {', '.join(entries) or 'nothing'}"
        print_result(as_json, {"guest": guest, "allow": entries}, text)


def _change_run(
    deployment: "Deployment", typed: str, guest: str | None, names: list[str], *, remove: bool, as_json: bool
) -> None:
    from agentvm.operations import run_grants
    from agentvm.spec.work import format_duration

    run = run_grants.find_run(deployment, typed, guest)
    report = {"guest": run.guest, "run": run.id}
    if remove:
        kept = run_grants.take_back(deployment, run, names)
        text = f"Beyond {run.guest}'s list, run {run.id} may reach: {', '.join(kept) or 'nothing'}"
        print_result(as_json, report | {"granted": kept}, text)
    elif names := names or _offer_denied_names(deployment, run.guest, f"--run {run.id}", as_json):
        granted, seconds = run_grants.allow(deployment, run, names)
        period = f"until run {run.id} ends, and for {format_duration(seconds)} at most"
        text = f"{run.guest} may reach {', '.join(granted)} {period}." if granted else f"{run.guest} has that already."
        print_result(as_json, report | {"granted": granted, "seconds": seconds}, text)


def _offer_denied_names(deployment: "Deployment", guest: str, option: str, as_json: bool) -> list[str]:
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
            print(f"agentvm allow {option} {name} --stack {deployment.files.name}  # refused {count} time(s)")
    return []
