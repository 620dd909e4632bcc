"""check, schema, env."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment, print_json

app = typer.Typer()


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: the stack's.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a stack and prove its firewalls, offline."""
    from agentvm.policy import proof, rendering
    from agentvm.project import dotfiles, forges, mounts
    from agentvm.project.layout import Project, load_stack

    if file:
        spec, ranges = load_stack(file), None
        root = next((above for above in file.absolute().parents if (above / "Pulumi.yaml").is_file()), file.parent)
    else:
        files = Project.locate().stack(stack)
        file, spec, ranges = files.file, files.load(), forges.load(files.project)
        root = files.project.root
    mounts.check_stack(Project(root.absolute()), spec)
    for name, guest in spec.guests.items():
        dotfiles.gather(name, guest.home, root)
    proof.require_proof(spec, rendering.render(spec, ranges or ()))
    if as_json:
        print_json(spec.model_dump(mode="json"))
    else:
        print(f"{file.name} is valid: {spec.host.kind} host, guests: {', '.join(spec.guests) or 'none'}")


@app.command()
def schema(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print the stack file's JSON Schema, for editors."""
    from agentvm.spec.schema import schema_text

    print(schema_text(), end="")


@app.command()
def env(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print what plain `pulumi` needs: eval "$(agentvm env)"."""
    engine = open_deployment(stack).engine()
    engine.select()
    if as_json:
        print_json(engine.environment())
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in engine.environment().items()))
