from typing import Annotated

import typer

from agentvm.text import printable


def command(
    other: Annotated[
        str | None,
        typer.Argument(metavar="[PROJECT]", help="Its id or directory. Default: the one that this is a copy of."),
    ] = None,
) -> None:
    """Take another project's keys, state and machines over, and approve this one. No machine is restarted."""
    from agentvm.operations.adopt import adopt
    from agentvm.project import Project

    entry = adopt(Project.locate().root.resolve(), other)
    print(printable(f"{entry.root} now has the keys, state and machines in {entry.state}."))
