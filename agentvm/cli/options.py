"""What the commands share."""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

StackOption = Annotated[str | None, typer.Option("--stack", "-s", metavar="NAME", help="The stack to use.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GuestsArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: every guest.")]


def remember_stack(stack: StackOption = None) -> None:
    """--stack may also come before the command."""
    if stack:
        os.environ["AGENTVM_STACK"] = stack


def open_deployment(stack: str | None) -> "Deployment":
    from agentvm.guest.deployment import Deployment

    return Deployment.open(stack)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
