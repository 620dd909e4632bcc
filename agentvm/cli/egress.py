from enum import StrEnum
from typing import Annotated

import typer

from agentvm.cli.options import StackOption, open_deployment, parse_option
from agentvm.errors import InputError

_MAX_SECONDS = 24 * 3600


class EgressMode(StrEnum):
    INTERNET = "internet"
    ALLOWLIST = "allowlist"


def command(
    guest: Annotated[str, typer.Argument(metavar="GUEST")],
    mode: Annotated[EgressMode, typer.Argument(case_sensitive=False, help="`allowlist` ends it early.")],
    duration: Annotated[str | None, typer.Option("--for", metavar="TIME", help="Such as 30m or 1h30m.")] = None,
    stack: StackOption = None,
) -> None:
    """Allow a guest every public name for a time. All is still logged."""
    from agentvm.operations import egress

    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    if (mode is EgressMode.INTERNET) != bool(duration):
        raise InputError("`internet` needs --for, and `allowlist` takes none", "write `internet --for 30m`")
    egress.allow_internet(deployment, machine, parse_duration(duration) if duration else 0)
    reach = f"may reach every public name for {duration}" if duration else "has only its list"
    print(f"{machine.name} {reach}.")


def parse_duration(text: str) -> int:
    from agentvm.spec.work import read_duration

    return parse_option("--for", lambda value: read_duration(value, _MAX_SECONDS), text)
