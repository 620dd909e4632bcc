import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli import push
from agentvm.cli.options import GuestOption, JsonOption, StackOption
from agentvm.cli.output import print_json

if TYPE_CHECKING:
    from agentvm.work.code.summary import Summary

_MAX_UNFLAGGED_FILES_SHOWN = 20


def command(
    path: push.RepositoryArgument = Path(),
    guest: GuestOption = None,
    name: push.CheckoutOption = None,
    max_size: Annotated[int, typer.Option(metavar="MIB", min=1, max=1 << 20, help="The most to accept.")] = 512,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the guest's branches and uncommitted work to refs/agentvm/, and summarize them."""
    from agentvm.work.code.pull import pull
    from agentvm.work.code.repository import Repository

    repository = Repository.find(path)
    transport, ledger = push.connect(stack, guest, name)
    pulled = pull(repository, transport, ledger, name=name, limit=max_size << 20)
    if as_json:
        print_json({"guest": transport.alias, **asdict(pulled)})
        return
    new_work = [summary for summary in pulled.refs if summary.commit_count]
    for summary in new_work:
        print_summary(summary)
    for ref in pulled.tags:
        print(f"A tag that {transport.alias} made is at {ref}")
    if pulled.lfs:
        print(f"New LFS objects: {len(pulled.lfs)}")
    for ref in pulled.kept:
        print(f"Earlier work that {transport.alias} has rewritten or dropped is kept at {ref}")
    for work in pulled.left:
        print(f"Left in {transport.alias}: {work}")
    advice = review_advice(new_work, path, "HEAD" if repository.head() else None)
    print("\n".join(advice) or "HEAD has all that was pulled.")


def print_summary(summary: "Summary") -> None:
    counts = f"commits: {summary.commit_count}, files: {summary.file_count}, flagged: {summary.flagged_count}"
    place = f" in the submodule {summary.submodule}" if summary.submodule else ""
    print(f"{summary.ref}{place} ({counts})")
    for commit in summary.commits:
        print(f"    {commit.id[:8]} {commit.subject}")
    shown = summary.files[: summary.flagged_count + _MAX_UNFLAGGED_FILES_SHOWN]
    for change in shown:
        mark, reason = ("!", f" ({change.flag})") if change.flag else (" ", "")
        print(f"  {mark} {change.status:8} {change.path}{reason}")
    if more := summary.file_count - len(shown):
        print(f"    and {more} more")
    print()


def review_advice(work: "Sequence[Summary]", repository: Path, since: str | None) -> Iterator[str]:
    if any(summary.flagged_count for summary in work):
        yield "Files marked ! can run by themselves. Read them before you check anything out."
    for store in dict.fromkeys(summary.store for summary in work):
        # Pick the ref with the most commits: uncommitted work arrives as one extra commit on top of its branch.
        newest = max((each for each in work if each.store == store), key=lambda summary: summary.commit_count)
        directory, start = (Path(store), newest.since and newest.since[:12]) if store else (repository, since)
        git = ["git"] if directory == Path() else ["git", "-C", str(directory)]
        arguments = ["diff", f"{start}...{newest.ref}"] if start else ["log", "-p", newest.ref]
        what = f" the submodule {newest.submodule}" if store else ""
        yield f"To review{what}: {shlex.join([*git, *arguments])}"
