from typing import Annotated

import typer

from agentvm.text import printable


def command(undo: Annotated[bool, typer.Option("--undo", help="Take the approval back.")] = False) -> None:
    """Allow this project's program to run as you, and its stacks to contact their hosts."""
    from agentvm.operations.projects import describe_host
    from agentvm.project import Project, StackFiles, approval

    project = Project.locate()
    approval.record(project.root, approved=not undo)
    if undo:
        print(printable(f"{project.root} is no longer approved."))
        return
    hosts = [f"  {name}: {describe_host(StackFiles(project, name))}" for name in project.stack_names()]
    print(printable("\n".join([f"Approved {project.root}, with its stacks:", *hosts])))
