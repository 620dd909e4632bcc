"""init, check, env."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment, print_json

app = typer.Typer()


class HostKind(StrEnum):
    LOCAL = "local"
    PROXMOX = "proxmox"


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    host: Annotated[HostKind, typer.Option(case_sensitive=False, help="Where the guests run.")] = HostKind.LOCAL,
    stack: StackOption = None,
) -> None:
    """Make a project, or add a stack to one."""
    from agentvm.project import scaffold

    files = scaffold.new_stack(directory, stack or host.value)
    scaffold.create(files, scaffold.LOCAL_STACK)
    print(f"Wrote {files.file}. Next, in {files.project.root}: agentvm up")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: the stack's.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a stack, offline."""
    from agentvm.project.layout import Project, load_stack

    file = file or Project.find().stack(stack).file
    spec = load_stack(file)
    if as_json:
        print_json(spec.model_dump(mode="json"))
    else:
        print(f"{file.name} is valid: {spec.host.kind} host, guests: {', '.join(spec.guests) or 'none'}")


@app.command()
def env(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print what plain `pulumi` needs: eval "$(agentvm env)"."""
    engine = open_deployment(stack).engine()
    engine.select()
    if as_json:
        print_json(engine.environment())
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in engine.environment().items()))
