"""check, schema, env, rebind."""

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
    """Print a shell function for plain `pulumi` in this project: eval "$(agentvm env)"."""
    from agentvm.cli import plain_pulumi
    from agentvm.project import Project

    if not as_json:
        # Before anything is refused. With no function, the next `pulumi` would run with no checks at all.
        print(plain_pulumi.function_for(Project.find().stack(stack)), flush=True)
    engine = open_deployment(stack).engine()
    engine.select()
    if as_json:
        print_json(engine.environment())


@app.command()
def rebind(
    backend: Annotated[
        str | None, typer.Option(metavar="URL", help="Move the state to this backend; `own` is agentvm's directory.")
    ] = None,
    passphrase: Annotated[
        bool, typer.Option("--passphrase", help="Accept the passphrase that the stack's file now has.")
    ] = False,
    back_to: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give a renamed stack the name that it was made with.")
    ] = None,
    stack: StackOption = None,
) -> None:
    """Bring Pulumi's state back to its stack, or move it. No machine is touched."""
    from agentvm.operations import rebind as rebinding
    from agentvm.project import Project
    from agentvm.text import printable

    done = rebinding.rebind(Project.find().stack(stack), backend=backend, take_passphrase=passphrase, back_to=back_to)
    print(printable("\n".join(done)) or "The stack has its state, so nothing was changed.")
