"""What the commands share."""

import json
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

T = TypeVar("T")

_LONGEST_VARIABLE = (128 << 10) - len("AGENTVM_ENV_\0")  # Linux's limit, less what the way to a guest adds.

StackOption = Annotated[str | None, typer.Option("--stack", "-s", metavar="NAME", help="The stack to use.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Discard unfetched work, as AGENTVM_DISCARD does.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to questions. It never discards work.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GuestOption = Annotated[str | None, typer.Option("--guest", "-g", metavar="GUEST", help="Default: the only one.")]
GuestArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: the only one.")]
GuestsArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: every guest.")]


def remember_stack(stack: StackOption = None) -> None:
    """--stack may also come before the command."""
    if stack:
        os.environ["AGENTVM_STACK"] = stack


def open_deployment(stack: str | None) -> "Deployment":
    from agentvm.guest.deployment import Deployment

    return Deployment.open(stack)


def read_option(name: str, read: Callable[[str], T], typed: str) -> T:
    """With one of the spec's readers, so that an option takes what the stack's key does."""
    from agentvm.spec.values import BadValueError

    try:
        return read(typed)
    except BadValueError as error:
        raise InputError(f"{name}: {error.cause}", error.fix) from None


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def own_variables(names: list[str]) -> dict[str, str]:
    for name in names:
        # Not quoted: NAME=value is the likeliest mistake, and the value a secret.
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError("--env: takes a name alone, since others can read arguments", "export it, and name it")
        if name in ("PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN"):
            raise InputError("--env: the Proxmox token never goes into a guest", "leave it out")
        if name not in os.environ:
            raise InputError("--env: a variable that you named is not set here", "export it first")
        if len(os.fsencode(f"{name}={os.environ[name]}")) > _LONGEST_VARIABLE:
            raise InputError(f"--env: {name} is too long for Linux to hand to a program", "put it in a file instead")
    return {name: os.environ[name] for name in names}
