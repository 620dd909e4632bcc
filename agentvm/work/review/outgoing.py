"""Looks through everything that a push would publish. Every commit counts, since CI may run on any of them."""

from collections.abc import Sequence

from agentvm.process import TooMuchOutputError
from agentvm.secret_patterns import identify_by_content
from agentvm.text import escaped
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import review_reason
from agentvm.work.review import changes, concerns
from agentvm.work.runs.record import Record

_EACH_COMMIT = ("diff-tree", "--stdin", "-r", "-m", "--root", "--no-commit-id", "--ignore-submodules=none")


def concerns_about(record: Record, commit: str, beneath: Sequence[str], published: Sequence[str]) -> list[str]:
    """Return the concerns about pushing `commit`, whose history from the commits `beneath` is new to its branch.

    `published` has the commits of all the remote's branches.
    """
    repository = Repository(record.checkout.repository)
    if not (commits := _commits(repository, commit, beneath)):
        return []
    flags = _flagged_files(repository, commits)
    found = [*concerns.about_files(flags, len(flags)), *_about_secrets(repository, commits)]
    start, snapshot = changes.starting_point(record, repository)
    if start and (own := {*_commits(repository, start, [*repository.commits_among(published)])} & {*commits}):
        found.append(f"The run began on {concerns.commit_count(len(own))} of yours that you have not pushed.")
    if snapshot:
        found.append("The run was given your uncommitted changes with --dirty, and its commits may hold them.")
    return found


def _commits(repository: Repository, tip: str, excluded: Sequence[str]) -> list[str]:
    return repository.text("rev-list", "--stdin", lines=[tip, *(f"^{commit}" for commit in excluded)]).split()


def _flagged_files(repository: Repository, commits: Sequence[str]) -> dict[str, str]:
    fields = repository.read(*_EACH_COMMIT, "-z", "--raw", lines=commits).split(b"\0")
    changed = {(path, header.decode().split()[1]) for header, path in zip(fields[:-1:2], fields[1::2], strict=True)}
    return {
        escaped(path): flag for path, mode in changed if (flag := review_reason(path.decode(errors="replace"), mode))
    }


def _about_secrets(repository: Repository, commits: Sequence[str]) -> list[str]:
    try:
        diff = repository.read(*_EACH_COMMIT, "--patch", "--text", "--unified=0", lines=commits)
        messages = repository.read("rev-list", "--stdin", "--no-walk", "--format=%B", lines=commits)
    except TooMuchOutputError:
        return ["Its commits are too large to be searched for secrets."]
    added = b"\n".join(line[1:] for line in diff.split(b"\n") if line.startswith(b"+"))
    found = identify_by_content(added) or identify_by_content(messages)
    return [f"One of its commits seems to hold {found.partition(' on line ')[0]}."] if found else []
