import re
from typing import Annotated

import typer

from agentvm.cli.options import DefaultGuestArgument, StackOption, open_deployment
from agentvm.errors import InputError

ForwardOption = Annotated[
    list[str] | None,
    typer.Option("-L", metavar="[OWN:]PORT", help="Forward a port of the guest to this computer's loopback."),
]


def command(
    guest: DefaultGuestArgument = None,
    mosh: Annotated[bool, typer.Option("--mosh", help="Use Mosh.")] = False,
    forward: ForwardOption = None,
    stack: StackOption = None,
) -> None:
    """Join the guest's tmux session, which goes on when you leave."""
    from agentvm.guest.ssh.client import is_on_terminal
    from agentvm.operations import ssh

    if mosh and forward:
        raise InputError("Mosh forwards no ports", "run `agentvm exec -L PORT -- sleep infinity` beside it")
    forwards = [parse_forward(text) for text in forward or []]
    deployment = open_deployment(stack)
    machine = deployment.machine_or_default(guest)
    if not is_on_terminal():
        raise InputError("tmux needs a terminal", "use `agentvm exec -- COMMAND`")
    raise typer.Exit(
        ssh.log_in_by_mosh(deployment, machine) if mosh else ssh.log_in_by_ssh(deployment, machine, forwards)
    )


def parse_forward(text: str) -> str:
    """Turn the value of -L into the form that OpenSSH takes, with loopback at both ends."""
    match = re.fullmatch(r"(?:(\d{1,5}):(?:(?:localhost|127\.0\.0\.1):)?)?(\d{1,5})", text, re.ASCII)
    if not match or not all(0 < int(port) < 65536 for port in match.groups() if port):
        raise InputError(f"-L: {text[:40]!r} is not a port", "write 3000, or 8080:3000 for another port here")
    return f"localhost:{match[1] or match[2]}:localhost:{match[2]}"
