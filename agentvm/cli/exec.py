import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from agentvm.cli.options import DefaultGuestArgument, StackOption, open_deployment, read_variables
from agentvm.cli.ssh import ForwardOption, parse_forward
from agentvm.errors import InputError, UnreachableError
from agentvm.text import printable


class _CommandAfterDashes(TyperCommand):
    """A parser that leaves the words after `--` unparsed. Typer would take the first of them for the guest's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        dashes = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[dashes + 1 :]
        return super().parse_args(ctx, args[:dashes])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


SETTINGS = {"cls": _CommandAfterDashes}


def command(
    context: typer.Context,
    guest: DefaultGuestArgument = None,
    forward: ForwardOption = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours, for this command only.")
    ] = None,
    rescue: Annotated[bool, typer.Option("--rescue", help="Go through the guest agent, with no network.")] = False,
    stack: StackOption = None,
) -> None:
    """Run a command as `dev`, with its arguments, input and exit status intact."""
    from agentvm.guest.ssh.shortcut import Shortcut
    from agentvm.operations import ssh

    if not (words := context.meta["command"]):
        raise InputError("there is no command", "put it after `--`, as in `agentvm exec -- ls`")
    if rescue and (env or forward):
        raise InputError("--rescue: the guest agent carries no port and no secret", "leave out -L and --env")
    if rescue:
        raise typer.Exit(_run_through_guest_agent(stack, guest, words))
    variables = read_variables(env or [])
    forwards = [parse_forward(text) for text in forward or []]
    shortcut, deployment = Shortcut(sys.argv[1:]), open_deployment(stack)
    machine = deployment.machine_or_default(guest)
    if variables:
        raise typer.Exit(ssh.execute_with_secrets(deployment, machine, words, variables, forwards))
    raise typer.Exit(ssh.execute(deployment, machine, words, forwards, shortcut))


def _run_through_guest_agent(stack: str | None, guest: str | None, words: list[str]) -> int:
    from agentvm.guest import rescue

    deployment = open_deployment(stack)
    machine = deployment.machine_or_default(guest)
    stdin = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(rescue.LIMIT + 1)
    outcome = rescue.execute(deployment.vm(machine), words, stdin)
    for stream, output in ((sys.stdout, outcome.stdout), (sys.stderr, outcome.stderr)):
        stream.buffer.write(printable(output.decode(errors="replace")).encode() if stream.isatty() else output)
        stream.flush()
    if not outcome.whole:
        raise UnreachableError(
            f"the output was cut at {rescue.LIMIT >> 20} MiB; the command's own status was {outcome.status}",
            "write it to a file in the guest, and read that in parts",
        )
    return outcome.status
