"""push, pull."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import GuestOption, JsonOption, StackOption, open_deployment, print_json
from agentvm.errors import FailedError

if TYPE_CHECKING:
    from agentvm.guest.ssh.transport import Transport
    from agentvm.work.code.ledger import Ledger
    from agentvm.work.code.summary import Summary

app = typer.Typer()

PathArgument = Annotated[Path, typer.Argument(metavar="[PATH]", help="A directory in the repository.")]
NameOption = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Its name in ~/work. Default: the last used, or its own.")
]
SendOption = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="With --dirty: send this file though it looks like a secret.")
]

_PLAIN_FILES_SHOWN = 20


@app.command()
def push(
    path: PathArgument = Path(),
    guest: GuestOption = None,
    name: NameOption = None,
    dirty: Annotated[bool, typer.Option("--dirty", help="Send uncommitted changes too.")] = False,
    send: SendOption = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a repository's current branch to ~/work in the guest. Work there is never overwritten."""
    from agentvm.text import printable
    from agentvm.work.code.push import push
    from agentvm.work.code.repository import Repository

    repository = Repository.find(path)
    transport, ledger = _connect(stack, guest, to_change=True)
    pushed = push(repository, transport, ledger, name=name, dirty=dirty, send=send or ())
    place = f"{transport.alias}:~/work/{pushed.name}"
    if as_json:
        print_json({"guest": transport.alias, **asdict(pushed)})
    else:
        what = (pushed.branch or "HEAD") + (f" ({pushed.commit[:12]})" if pushed.commit else "")
        changes = " and uncommitted changes" if pushed.uncommitted else ""
        print(printable(f"Sent {what}{changes} to {place}."), *pushed.notes, sep="\n")
    if pushed.obstacle:
        ref = "workstation/uncommitted" if pushed.uncommitted else "workstation"
        raise FailedError(
            f"{place} {pushed.obstacle}, so nothing was checked out",
            f"run `git merge {ref}` there; or settle that work, `agentvm pull` and merge it, and push again",
        )


@app.command()
def pull(
    path: PathArgument = Path(),
    guest: GuestOption = None,
    name: NameOption = None,
    max_size: Annotated[int, typer.Option(metavar="MIB", min=1, max=1 << 20, help="The most to accept.")] = 512,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the guest's branches and uncommitted work to refs/agentvm/, and summarize them."""
    from agentvm.work.code.pull import pull
    from agentvm.work.code.repository import Repository

    repository = Repository.find(path)
    transport, ledger = _connect(stack, guest)
    pulled = pull(repository, transport, ledger, name=name, limit=max_size << 20)
    if as_json:
        print_json({"guest": transport.alias, **asdict(pulled)})
        return
    news = [summary for summary in pulled.refs if summary.commit_count]
    for summary in news:
        print_summary(summary)
    for ref in pulled.kept:
        print(f"Earlier work that {transport.alias} has rewritten or dropped is kept at {ref}")
    for work in pulled.left:
        print(f"Left in {transport.alias}: {work}")
    advice = review_advice(news, path, "HEAD" if repository.head() else None)
    print("\n".join(advice) or "HEAD has all that was pulled.")


def _connect(stack: str | None, guest: str | None, *, to_change: bool = False) -> tuple["Transport", "Ledger"]:
    from agentvm.guest.ssh.connection import DEV
    from agentvm.operations import lock
    from agentvm.work.code.ledger import Ledger

    deployment = open_deployment(stack)
    if to_change:
        lock.require_filtered(deployment, deployment.machine(guest))
    ssh = deployment.connect(deployment.machine(guest), DEV)
    return ssh, Ledger.of(deployment.files, ssh.alias)


def print_summary(summary: "Summary") -> None:
    counts = f"commits: {summary.commit_count}, files: {summary.file_count}, flagged: {summary.flagged_count}"
    print(f"{summary.ref} ({counts})")
    for commit in summary.commits:
        print(f"    {commit.id[:8]} {commit.subject}")
    shown = summary.files[: summary.flagged_count + _PLAIN_FILES_SHOWN]
    for change in shown:
        mark, reason = ("!", f" ({change.flag})") if change.flag else (" ", "")
        print(f"  {mark} {change.status:8} {change.path}{reason}")
    if more := summary.file_count - len(shown):
        print(f"    and {more} more")
    print()


def review_advice(work: "Sequence[Summary]", repository: Path, since: str | None) -> Iterator[str]:
    if any(summary.flagged_count for summary in work):
        yield "Files marked ! can run by themselves. Read them before you check anything out."
    if work:
        ref = max(work, key=lambda summary: summary.commit_count).ref  # Uncommitted work is a commit on the rest.
        git = ["git"] if repository == Path() else ["git", "-C", str(repository)]
        yield f"To review: {shlex.join([*git, *(['diff', f'{since}...{ref}'] if since else ['log', '-p', ref])])}"
