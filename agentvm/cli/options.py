"""The options and arguments that several commands take, and the functions that read them."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

T = TypeVar("T")

# Linux limits NAME=value to 128 KiB. Leave room for the prefix that agentvm adds to the name to send it to a guest.
_MAX_VARIABLE_BYTES = (128 << 10) - len("AGENTVM_ENV_\0")


def _inherit_stack(context: typer.Context, stack: str | None) -> str | None:
    """Return the --stack given after the command's name, or else the one given before it (kept in `context.meta`)."""
    if stack:
        context.meta["stack"] = stack
    _refuse_both(context)
    return context.meta.get("stack")


def _inherit_all_stacks(context: typer.Context, is_given: bool) -> bool:
    """Return whether --all-stacks was given to this command, or to its group."""
    if is_given:
        context.meta["all_stacks"] = True
    _refuse_both(context)
    return bool(context.meta.get("all_stacks"))


def _refuse_both(context: typer.Context) -> None:
    if context.meta.get("stack") and context.meta.get("all_stacks"):
        raise InputError("--stack and --all-stacks do not go together", "give one of them")


StackOption = Annotated[
    str | None, typer.Option("--stack", "-s", metavar="NAME", callback=_inherit_stack, help="The stack to use.")
]
AllStacksOption = Annotated[
    bool, typer.Option("--all-stacks", callback=_inherit_all_stacks, help="Every stack that is in use, not only one.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Discard unfetched work, as AGENTVM_DISCARD does.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to questions. It never discards work.")]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show Pulumi's own output.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GuestOption = Annotated[str | None, typer.Option("--guest", "-g", metavar="GUEST", help="The guest to use.")]
GuestArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: the only one.")]
DefaultGuestArgument = Annotated[
    str | None, typer.Argument(metavar="[GUEST]", help="Default: the only one, or the one with `default: true`.")
]
GuestsArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: every guest.")]
SendOption = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="With --dirty: send this file though it looks like a secret.")
]
CaFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Pin this CA: a copy of /etc/pve/pve-root-ca.pem.")
]


def open_deployment(stack: str | None) -> "Deployment":
    from agentvm.guest.deployment import Deployment

    return Deployment.open(stack)


def parse_option(name: str, parse: Callable[[str], T], text: str) -> T:
    """Parse an option's text with a stack file parser, so that the option and the file accept the same values."""
    from agentvm.spec.values import BadValueError

    try:
        return parse(text)
    except BadValueError as error:
        raise InputError(f"{name}: {error.cause}", error.fix) from None


def read_variables(names: list[str]) -> dict[str, str]:
    """Return the values of the environment variables that --env names."""
    for name in names:
        # Do not print an invalid name: the user has probably typed NAME=value, and the value may be a secret.
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(
                "--env: takes a name alone, since other users can read a command's arguments",
                "run `export NAME=value`, then pass --env NAME",
            )
        if name in ("PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN"):
            raise InputError("--env: the Proxmox token never goes into a guest", f"leave out --env {name}")
        if name not in os.environ:
            raise InputError("--env: a variable that you named is not set here", "export it first")
        if len(os.fsencode(f"{name}={os.environ[name]}")) > _MAX_VARIABLE_BYTES:
            raise InputError(f"--env: {name} is too long for Linux to hand to a program", "put it in a file instead")
    return {name: os.environ[name] for name in names}
