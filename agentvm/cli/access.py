"""exec."""

import os
import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from agentvm.cli.options import StackOption, open_deployment
from agentvm.errors import InputError

app = typer.Typer()


class _KeepsCommand(TyperCommand):
    """Sets aside what follows `--`. Otherwise its first word would be taken for the guest."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@app.command("exec", cls=_KeepsCommand)
def execute(
    context: typer.Context,
    guest: Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Default: the only one.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours, for this command only.")
    ] = None,
    stack: StackOption = None,
) -> None:
    """Run a command as `dev`, with its arguments, input and exit status intact."""
    from agentvm.guest.ssh import DEV

    if not (command := context.meta["command"]):
        raise InputError("there is no command", "put it after `--`, as in `agentvm exec -- ls`")
    variables = _own_variables(env or [])
    deployment = open_deployment(stack)
    ssh = deployment.ssh(deployment.machine(guest), DEV)
    ssh.open()
    raise typer.Exit(ssh.attach(command, variables))


def _own_variables(names: list[str]) -> dict[str, str]:
    for name in names:
        # Not quoted: NAME=value is the likeliest mistake, and the value a secret.
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError("--env: takes a name alone, since others can read arguments", "export it, and name it")
        if name == "PROXMOX_VE_API_TOKEN":
            raise InputError("--env: the Proxmox token never goes into a guest", "leave it out")
        if name not in os.environ:
            raise InputError("--env: a variable that you named is not set here", "export it first")
    return {name: os.environ[name] for name in names}
