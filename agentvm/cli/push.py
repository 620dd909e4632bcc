from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import GuestOption, JsonOption, SendOption, StackOption, open_deployment
from agentvm.cli.output import print_result
from agentvm.errors import FailedError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.guest.ssh.transport import Transport
    from agentvm.work.code.ledger import Ledger
    from agentvm.work.code.repository import Repository

RepositoryArgument = Annotated[Path, typer.Argument(metavar="[PATH]", help="A directory in the repository.")]
CheckoutOption = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Its name in ~/work. Default: the last used, or its own.")
]


def command(
    path: RepositoryArgument = Path(),
    guest: GuestOption = None,
    name: CheckoutOption = None,
    dirty: Annotated[bool, typer.Option("--dirty", help="Send uncommitted changes too.")] = False,
    send: SendOption = None,
    shallow: Annotated[bool, typer.Option("--shallow", help="Send a shallow clone without completing it.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a repository's current branch to ~/work in the guest. Work there is never overwritten."""
    from agentvm.work.code.push import push
    from agentvm.work.code.repository import Repository

    repository = Repository.find(path)
    ssh, ledger = connect(stack, guest, name, check_firewall=True)
    pushed = push(repository, ssh, ledger, name=name, dirty=dirty, send=send or (), shallow=shallow)

    destination = f"{ssh.alias}:~/work/{pushed.name}"
    sent = (pushed.branch or "HEAD") + (f" ({pushed.commit[:12]})" if pushed.commit else "")
    changes = " and uncommitted changes" if pushed.uncommitted else ""
    lines = [printable(f"Sent {sent}{changes} to {destination}.")]
    lines += [f"Sent the submodule {each.path} ({each.commit[:12]})." for each in pushed.submodules] + pushed.notes
    print_result(as_json, {"guest": ssh.alias, **asdict(pushed)}, "\n".join(lines))
    _say_what_will_not_run(stack, ssh.alias, repository, pushed.uncommitted or pushed.commit)
    if pushed.obstacle:
        ref = "workstation/uncommitted" if pushed.uncommitted else "workstation"
        raise FailedError(
            f"{destination} {pushed.obstacle}, so nothing was checked out",
            f"run `git merge {ref}` there; or commit that work, `agentvm pull` and merge it, and push again",
        )
    if blocked := next((each for each in pushed.submodules if each.obstacle), None):
        raise FailedError(
            f"the submodule {destination}/{blocked.path} {blocked.obstacle}, so it was not checked out",
            "run `git merge workstation` in it; or commit that work, `agentvm pull` and merge it, and push again",
        )


def _say_what_will_not_run(stack: str | None, guest: str, repository: "Repository", commit: str | None) -> None:
    from agentvm.work import idle_extensions

    deployment = open_deployment(stack)
    for line in idle_extensions.of_push(deployment.files, deployment.stack, guest, repository, commit):
        progress.say(line)


def connect(
    stack: str | None, guest: str | None, name: str | None, *, check_firewall: bool = False
) -> tuple["Transport", "Ledger"]:
    """Return the way into dev's home, or the run's that has this name, and the record of the code exchanged with it."""
    from agentvm.guest.ssh.connection import DEV
    from agentvm.operations import lock
    from agentvm.work.code.ledger import Ledger

    deployment = open_deployment(stack)
    if check_firewall:
        lock.require_filtered(deployment, deployment.machine_or_default(guest))
    machine = deployment.machine_or_default(guest)
    if name:
        from agentvm.work.runs.workspace import Workspace

        return Workspace(deployment, machine.name).open(name)
    return deployment.connect(machine, DEV), Ledger.for_guest(deployment.files, machine.name)
