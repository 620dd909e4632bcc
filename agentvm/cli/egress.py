"""allow, log, egress."""

import json
import sys
from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import (
    GuestOption,
    GuestsArgument,
    JsonOption,
    StackOption,
    open_deployment,
    print_json,
    read_option,
)
from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

app = typer.Typer()

_LONGEST = 24 * 3600
_MOST_OFFERED = 20


class Egress(StrEnum):
    INTERNET = "internet"
    ALLOWLIST = "allowlist"


@app.command()
def allow(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: offer those denied.")] = None,
    guest: GuestOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them off, and cut their connections.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a guest's list, in the stack file and live."""
    from agentvm.operations import allow as allowing

    deployment = open_deployment(stack)
    guest = deployment.machine(guest).name
    if remove and not names:
        raise InputError("--remove: there is nothing to remove", "name what to take off the list")
    if not (names := names or _offer(deployment, guest, as_json)):
        return
    entries = allowing.change(deployment, guest, names, remove=remove)
    if as_json:
        print_json({"guest": guest, "allow": entries})
    else:
        print(f"{guest} may reach: {', '.join(entries) or 'nothing'}")


@app.command()
def log(
    guest: GuestsArgument = None,
    denied: Annotated[bool, typer.Option("--denied", help="Only what was refused.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing what comes.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, max=100_000, help="How many to show.")] = 100,
    stack: StackOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON: with --follow, an object a line.")] = False,
) -> None:
    """Show what guests asked the gateway for."""
    deployment = open_deployment(stack)
    deployment.machines(guest)
    entries = deployment.ask_gateway().log(guest, denied=denied, count=lines, follow=follow)
    if as_json and not follow:
        print_json({"entries": [entry.model_dump(mode="json") for entry in entries]})
        return
    for entry in entries:
        words = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {entry.guest}  {entry.kind:5}  {entry.verdict:13}"
        print(json.dumps(entry.model_dump(mode="json")) if as_json else f"{words}  {entry.name}", flush=True)


@app.command()
def egress(
    guest: Annotated[str, typer.Argument(metavar="GUEST")],
    mode: Annotated[Egress, typer.Argument(case_sensitive=False, help="`allowlist` ends it early.")],
    duration: Annotated[str | None, typer.Option("--for", metavar="TIME", help="Such as 30m or 1h30m.")] = None,
    stack: StackOption = None,
) -> None:
    """Allow a guest every public name for a time. All is still logged."""
    from agentvm.guest import clock
    from agentvm.operations import lock

    deployment = open_deployment(stack)
    gateway, guest = deployment.ask_gateway(), deployment.machine(guest).name
    if (declared := deployment.stack.guests[guest].egress) != "allowlist":
        raise InputError(f"{guest} has `egress: {declared}`, and so no list to loosen", "change it in the stack")
    if (mode is Egress.INTERNET) != bool(duration):
        raise InputError("`internet` needs --for, and `allowlist` takes none", "write `internet --for 30m`")
    seconds = parse_duration(duration) if duration else 0
    lock.require_filtered(deployment, deployment.machine(guest))
    clock.correct(deployment)
    gateway.loosen(guest, seconds)
    print(f"{guest} may reach every public name for {duration}." if duration else f"{guest} has only its list.")


def parse_duration(text: str) -> int:
    from agentvm.spec.work import read_duration

    return read_option("--for", lambda typed: read_duration(typed, _LONGEST), text)


def _offer(deployment: "Deployment", guest: str, as_json: bool) -> list[str]:
    """The guest chose these names, so none is allowed without a yes of its own."""
    from agentvm.guest.gateway import can_be_allowed
    from agentvm.spec.names import covering

    entries = deployment.ask_gateway().log(guest, denied=True, count=1000)
    refused = [entry.name for entry in entries if can_be_allowed(entry.name, entry.verdict)]
    listed = deployment.stack.guests[guest].allow
    counts = Counter(name for name in refused if not covering(listed, name)).most_common(_MOST_OFFERED)
    if as_json:
        print_json({"guest": guest, "denied": [{"name": name, "count": count} for name, count in counts]})
    elif not counts:
        print(f"{guest} has not been refused any name lately.")
    elif sys.stdin.isatty():
        return [name for name, count in counts if typer.confirm(f"Allow {name}? It was refused {count} time(s).")]
    else:
        for name, count in counts:
            print(f"agentvm allow --guest {guest} {name} --stack {deployment.files.name}  # refused {count} time(s)")
    return []
