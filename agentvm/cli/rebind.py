from typing import Annotated

import typer

from agentvm.cli.options import StackOption
from agentvm.text import printable


def command(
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
    from agentvm.operations import rebind
    from agentvm.project import Project

    done = rebind.rebind(Project.find().stack(stack), backend=backend, accept_passphrase=passphrase, back_to=back_to)
    print(printable("\n".join(done)) or "The stack has its state, so nothing was changed.")
