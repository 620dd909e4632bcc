"""ssh, exec, ssh-config."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from agentvm.cli.options import GuestArgument, JsonOption, StackOption, open_deployment, own_variables, print_json
from agentvm.errors import InputError, UnreachableError
from agentvm.text import printable

app = typer.Typer()

ForwardOption = Annotated[
    list[str] | None,
    typer.Option("-L", metavar="[OWN:]PORT", help="Forward a port of the guest to this computer's loopback."),
]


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
    guest: GuestArgument = None,
    forward: ForwardOption = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours, for this command only.")
    ] = None,
    rescue: Annotated[bool, typer.Option("--rescue", help="Go through the guest agent, with no network.")] = False,
    stack: StackOption = None,
) -> None:
    """Run a command as `dev`, with its arguments, input and exit status intact."""
    from agentvm.operations import ssh as sessions

    if not (command := context.meta["command"]):
        raise InputError("there is no command", "put it after `--`, as in `agentvm exec -- ls`")
    if rescue and (env or forward):
        raise InputError("--rescue: the guest agent carries no port and no secret", "leave out -L and --env")
    if rescue:
        raise typer.Exit(_rescue(stack, guest, command))
    variables, forwards = own_variables(env or []), _forwards(forward or [])
    deployment = open_deployment(stack)
    raise typer.Exit(sessions.execute(deployment, deployment.machine(guest), command, variables, forwards))


@app.command("ssh")
def log_in(
    guest: GuestArgument = None,
    mosh: Annotated[bool, typer.Option("--mosh", help="Use Mosh.")] = False,
    forward: ForwardOption = None,
    stack: StackOption = None,
) -> None:
    """Join the guest's tmux session, which goes on when you leave."""
    from agentvm.operations import ssh as sessions

    if mosh and forward:
        raise InputError("Mosh forwards no ports", "run `agentvm exec -L PORT -- sleep infinity` beside it")
    forwards = _forwards(forward or [])
    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("tmux needs a terminal", "use `agentvm exec -- COMMAND`")
    raise typer.Exit(sessions.by_mosh(deployment, machine) if mosh else sessions.by_ssh(deployment, machine, forwards))


@app.command("ssh-config")
def ssh_config(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Write an OpenSSH Include file, for editors, scp and rsync."""
    from agentvm.operations import ssh as sessions

    path, names = sessions.write_include(open_deployment(stack))
    if as_json:
        print_json({"file": str(path), "hosts": names})
    else:
        # OpenSSH takes it for a pattern, and only some versions expand % and $ in it. A ? stands for either.
        pattern = re.sub(r'["%$*[\\]', "?", str(path))
        print(f'# Put this at the top of ~/.ssh/config, for {", ".join(names) or "no guest yet"}\nInclude "{pattern}"')


@app.command(hidden=True)
def proxy(project: Path, stack: str, guest: str) -> None:
    """The Include file's ProxyCommand. The way to a guest can change, and the file stays."""
    from agentvm import process
    from agentvm.guest.ssh.connection import DEV
    from agentvm.project import state_directory
    from agentvm.project.layout import PROJECT_VARIABLE

    os.environ[PROJECT_VARIABLE] = str(state_directory.root_for_editor(project))
    deployment = open_deployment(stack)
    ssh = deployment.connect(deployment.machine(guest), DEV)
    raise typer.Exit(process.attach(ssh.proxy()))


def _rescue(stack: str | None, guest: str | None, command: list[str]) -> int:
    from agentvm.guest import rescue

    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    stdin = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(rescue.LIMIT + 1)
    outcome = rescue.execute(deployment.host, machine, command, stdin)
    for stream, output in ((sys.stdout, outcome.stdout), (sys.stderr, outcome.stderr)):
        stream.buffer.write(printable(output.decode(errors="replace")).encode() if stream.isatty() else output)
        stream.flush()
    if not outcome.whole:
        raise UnreachableError(
            f"the output was cut at {rescue.LIMIT >> 20} MiB; the command's own status was {outcome.status}",
            "write it to a file in the guest, and read that in parts",
        )
    return outcome.status


def _forwards(typed: list[str]) -> list[str]:
    forwards = []
    for text in typed:
        found = re.fullmatch(r"(?:(\d{1,5}):(?:(?:localhost|127\.0\.0\.1):)?)?(\d{1,5})", text, re.ASCII)
        if not found or not all(0 < int(port) < 65536 for port in found.groups() if port):
            raise InputError(f"-L: {text[:40]!r} is not a port", "write 3000, or 8080:3000 for another port here")
        forwards.append(f"localhost:{found[1] or found[2]}:localhost:{found[2]}")
    return forwards
