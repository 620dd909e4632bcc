"""The arguments and options that the review commands share."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import open_deployment

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment

RunArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: the last.")]
WholeOption = Annotated[bool, typer.Option("--whole", help="For a resumed run: include the earlier runs' work.")]


def find_stacks(stack: str | None, typed: Sequence[str | None]) -> dict[str, list[str]] | None:
    """Return the ids of these runs by stack, or None if the user has chosen a stack, or only one can have runs."""
    from agentvm.project import Project
    from agentvm.project.layout import STACK_VARIABLE
    from agentvm.work.runs import across_stacks

    if stack or os.environ.get(STACK_VARIABLE) or not typed:
        return None
    return across_stacks.stacks_of(Project.find(), typed)


def open_stack_of(stack: str | None, run: str | None) -> "Deployment":
    """Open the stack that the user has chosen, or else the one that has this run."""
    return open_deployment(min(find_stacks(stack, [run]) or (), default=stack))
