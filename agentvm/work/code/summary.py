"""What merging a pulled commit would bring. No file's content is read, so no diff driver runs."""

from dataclasses import dataclass

from agentvm.text import escaped
from agentvm.work.code.hazards import hazard
from agentvm.work.code.repository import Repository

_MOST_COMMITS = 20
_MOST_FILES = 1000
_STATUSES = {"A": "added", "D": "deleted"}


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True)
class Change:
    path: str
    status: str
    flag: str | None


@dataclass(frozen=True)
class Summary:
    """Its text is safe to print. Its lists are cut short, and its counts are not."""

    ref: str
    commit: str
    commit_count: int
    commits: list[Commit]
    file_count: int
    flagged_count: int
    files: list[Change]  # The flagged ones first.


def summarize(repository: Repository, ref: str, commit: str, head: str) -> Summary:
    """`head` is the commit to merge into, or empty for none."""
    span = [commit, f"^{head}"] if head else [commit]
    log = repository.read("rev-list", f"-{_MOST_COMMITS}", "--no-commit-header", "--format=%H %<(100,trunc)%s", *span)
    titles = (line.partition(b" ") for line in log.split(b"\n")[:-1])
    commits = [Commit(escaped(name), escaped(subject.rstrip(b" "))) for name, _, subject in titles]
    bases = repository.text("merge-base", "--all", head, commit, may_miss=True).split() if head else []
    changes: dict[bytes, Change] = {}
    for base in bases or [repository.empty_tree()]:
        changes |= _changes(repository, base, commit)
    files = sorted(changes.values(), key=lambda change: (not change.flag, change.path))
    count, flagged = int(repository.text("rev-list", "--count", *span)), sum(bool(change.flag) for change in files)
    return Summary(ref, commit, count, commits, len(files), flagged, files[:_MOST_FILES])


def _changes(repository: Repository, base: str, commit: str) -> dict[bytes, Change]:
    fields = repository.read("diff-tree", "-r", "-z", "--raw", "--ignore-submodules=none", base, commit).split(b"\0")
    changes = {}
    for header, path in zip(fields[:-1:2], fields[1::2], strict=True):
        _, mode, _, _, status = header.decode().split()
        flag = hazard(path.decode(errors="replace"), mode)
        changes[path] = Change(escaped(path), _STATUSES.get(status, "changed"), flag)
    return changes
