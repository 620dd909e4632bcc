from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli import verify
from agentvm.cli.options import AllStacksOption, ForceOption, StackOption, VerboseOption, YesOption
from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.project import StackFiles


def command(
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    uplink: Annotated[
        bool | None, typer.Option("--uplink/--no-uplink", help="Set the local host's `uplink` in the stack first.")
    ] = None,
    then_verify: Annotated[bool, typer.Option("--verify/--no-verify", help="Verify the guests afterwards.")] = True,
    force: ForceOption = False,
    yes: YesOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Install what is missing, converge the stack, and verify its guests."""
    from agentvm.operations import up
    from agentvm.operations.consent import Consent
    from agentvm.project import Project

    project, consent = Project.find(), Consent(yes=yes, force=force)

    def converge(files: "StackFiles") -> None:
        deployment = up.up(files, consent, uplink=uplink, verbose=verbose)
        if then_verify and deployment.stack.guests:
            verify.command(stack=deployment.files.name)
        for name in deployment.stack.guests:
            print(f"\nTo get in: agentvm ssh --stack {deployment.files.name} {name}")

    if not all_stacks:
        converge(project.stack(stack))
        return
    if uplink is not None:
        raise InputError("--uplink and --no-uplink edit one stack", "use --stack, or set host.uplink in the files")
    from agentvm.operations.up_all import up_all

    stacks = up_all(project, consent, converge)
    print(f"\nUp: {', '.join(stacks.remaining) or 'no stack'}.")
    stacks.require_all()
