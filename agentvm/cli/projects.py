"""approve, projects, adopt, separate."""

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption, print_json
from agentvm.errors import InputError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.project import StackFiles

app = typer.Typer()


@app.command()
def approve(undo: Annotated[bool, typer.Option("--undo", help="Take the approval back.")] = False) -> None:
    """Allow this project's program to run as you, and its stacks to contact their hosts."""
    from agentvm.project import Project, StackFiles, approval

    project = Project.locate()
    approval.record(project.root, approved=not undo)
    if undo:
        print(printable(f"{project.root} is no longer approved."))
        return
    hosts = [f"  {name}: {_host_of(StackFiles(project, name))}" for name in project.stack_names()]
    print(printable("\n".join([f"Approved {project.root}, with its stacks:", *hosts])))


@app.command()
def projects(as_json: JsonOption = False) -> None:
    """List this computer's projects, deleted ones too, with their state directories."""
    from agentvm.cli.tables import print_table
    from agentvm.operations.projects import listed

    if as_json:
        print_json({"projects": list(map(dataclasses.asdict, listed()))})
        return
    rows = [
        (
            each.id,
            each.directory + (" (moved or deleted)" if each.missing else "" if each.approved else " (not approved)"),
            ", ".join(each.stacks),
            ", ".join(each.running),
            each.state or "",
        )
        for each in listed()
    ]
    print_table(("id", "directory", "stacks with machines", "running here", "state"), rows)


@app.command()
def adopt(
    other: Annotated[
        str | None,
        typer.Argument(metavar="[PROJECT]", help="Its id or directory. Default: the one that this is a copy of."),
    ] = None,
) -> None:
    """Take another project's keys, state and machines over, and approve this one. No machine is restarted."""
    from agentvm.operations import adopt as adoption
    from agentvm.project import Project

    entry = adoption.adopt(Project.locate().root.resolve(), other)
    print(printable(f"{entry.root} now has the keys, state and machines in {entry.state}."))


@app.command()
def separate() -> None:
    """Make a copy of a project into a new one, with no keys, state or machines yet."""
    from agentvm.operations import adopt as adoption
    from agentvm.project import Project

    entry = adoption.separate(Project.locate().root.resolve())
    following = "agentvm up" if entry.approved else "read its program and its stacks, then agentvm approve"
    print(printable(f"{entry.root} is now a project of its own, with its state in {entry.state}. Next: {following}"))


def _host_of(stack: "StackFiles") -> str:
    try:
        return str(getattr(stack.load().host, "endpoint", "this computer"))
    except InputError as error:
        return error.cause
