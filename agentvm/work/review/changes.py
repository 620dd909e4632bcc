"""The diff of a run's work. It is made from commit ids, because later runs move the refs."""

import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from agentvm.errors import FailedError
from agentvm.process import TooMuchOutputError
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import Summary
from agentvm.work.runs.record import Record

_CHUNK = 1 << 16  # `process.bounded` drops the whole chunk that crosses its limit.
_NOT_PLAIN = re.compile(r"[^\t\n -~]")


@dataclass(frozen=True)
class Patch:
    text: str  # A unified diff that is safe to print.
    is_cut: bool


@dataclass(frozen=True)
class Comparison:
    """Two commits of the run's repository, or of one of its submodules, whose trees are compared."""

    repository: Repository
    old: str | None  # None stands for an empty history.
    new: str
    submodule: str | None = None

    def write(self, sink: IO[bytes], options: Sequence[str], paths: Sequence[str] = (), *, limit: int) -> None:
        """Write the output of `git diff-tree` with these options. It is the guest's text, and is not safe to print."""
        place = f"{self.submodule}/" if self.submodule else ""
        fixed = ("-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
        prefixes = (f"--src-prefix=a/{place}", f"--dst-prefix=b/{place}")
        with _without_attributes(self.repository) as plain:
            trees = (self.old or plain.empty_tree(), self.new)
            plain.stream(("diff-tree", *fixed, *prefixes, *options, *trees, "--", *paths), b"", sink, limit=limit)

    def own_paths(self, paths: Sequence[str]) -> list[str]:
        """Return those of the top repository's `paths` that lie in this repository, relative to it."""
        if not self.submodule:
            return list(paths)
        place = PurePosixPath(self.submodule)
        inside = [str(PurePosixPath(path).relative_to(place)) for path in paths if place in PurePosixPath(path).parents]
        return ["."] if any(place.is_relative_to(path) for path in paths) else inside


def patch(record: Record, *, whole: bool = False, limit: int) -> Patch:
    """Return the diff of the run's main work and of its submodules, cut at a line's end within `limit` bytes.

    The diff of a resumed run holds only what is new in that run, unless `whole` is set.
    """
    sink = io.BytesIO()
    with suppress(TooMuchOutputError):
        for comparison in comparisons(record, whole=whole):
            comparison.write(sink, ["--patch"], limit=limit - sink.tell() + _CHUNK)
    text = visible(sink.getvalue()).encode()
    if len(text) <= limit:
        return Patch(text.decode(), is_cut=False)
    return Patch(text[: text.rfind(b"\n", 0, limit) + 1].decode(), is_cut=True)


def comparisons(record: Record, *, whole: bool = False) -> list[Comparison]:
    """Return what to compare for the run's main work, and then for each submodule. Raise if a commit is gone."""
    repository, found = Repository(record.checkout.repository), []
    since = None if whole else record.since
    if main := record.main_work:
        found.append(Comparison(repository, since or _first_commit(record, repository, main.commit), main.commit))
    for work in submodule_work(record):
        store = Repository.at(Path(str(work.store)))
        linked = since and _linked_commit(repository, since, str(work.submodule))
        old = linked if linked and _has(store, [linked]) else work.since
        found.append(Comparison(store, old, work.commit, work.submodule))
    for each in found:
        require_commits(record, each.repository, [commit for commit in (each.old, each.new) if commit])
    return found


def submodule_work(record: Record) -> list[Summary]:
    """Return the ref with the most commits for each submodule that the run worked in."""
    by_size = sorted(record.work, key=lambda work: work.commit_count)
    return list({work.submodule: work for work in by_size if work.submodule}.values())


def other_branches(record: Record) -> list[Summary]:
    """Return the refs of the run's own repository that have commits which its main work lacks."""
    if not (main := record.main_work):
        return []
    repository = Repository(record.checkout.repository)
    others = [work for work in record.work if not work.submodule and _has(repository, [work.commit])]
    return [work for work in others if not is_ancestor(repository, work.commit, main.commit)]


def require_main_work(record: Record) -> Summary:
    """Return the work to merge or to push. Raise if the run has none, or if its commits are gone."""
    if not (main := record.main_work):
        where = " outside its submodules" if record.work else ""
        raise FailedError(f"run {record.id} brought no commits{where}", f"see `agentvm runs show {record.id}`")
    require_commits(record, Repository(record.checkout.repository), [main.commit])
    return main


def starting_point(record: Record, repository: Repository) -> tuple[str, str]:
    """Return the user's commit that the run began on, and the commit of what `--dirty` added. Either may be ""."""
    if not (sent := record.checkout.commit) or not _has(repository, [sent]):
        return "", ""
    if not repository.is_snapshot(sent):
        return sent, ""
    return repository.text("rev-parse", "--quiet", "--verify", f"{sent}^", missing_ok=True), sent


def is_ancestor(repository: Repository, commit: str, descendant: str) -> bool:
    return not repository.read("rev-list", "-1", commit, f"^{descendant}")


def require_commits(record: Record, repository: Repository, commits: Sequence[str]) -> None:
    if not _has(repository, commits):
        raise FailedError(
            f"the commits of run {record.id} are no longer in {repository.root}",
            f"put that repository back, or drop the run with `agentvm runs rm {record.id}`",
        )


def visible(raw: bytes) -> str:
    """Return a guest's text with control and invisible characters spelled out, since a reviewer must see them."""
    text = raw.decode(errors="backslashreplace")
    return _NOT_PLAIN.sub(lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def _first_commit(record: Record, repository: Repository, commit: str) -> str | None:
    """Return the commit that the work of all the conversation's runs rests on."""
    if record.origin and _has(repository, [record.origin, commit]):
        return repository.text("merge-base", record.origin, commit, missing_ok=True) or record.checkout.commit
    return record.checkout.commit


def _has(repository: Repository, commits: Sequence[str]) -> bool:
    try:
        return repository.commits_among(commits) == set(commits)
    except FailedError:  # The repository has been moved or deleted.
        return False


def _linked_commit(repository: Repository, commit: str, path: str) -> str:
    """Return the commit that `commit` records for the submodule at `path`, or "" if it records none."""
    try:
        return repository.text("rev-parse", "--quiet", "--verify", f"{commit}:{path}", missing_ok=True)
    except FailedError:
        return ""


@contextmanager
def _without_attributes(repository: Repository) -> Iterator[Repository]:
    """Yield an empty bare repository that reads this one's objects.

    Git takes attributes from the work tree, where an earlier run's merged `-diff` line would hide a file's changes.
    """
    with tempfile.TemporaryDirectory() as scratch:
        plain = Repository(Path(scratch), settings=("core.attributesFile=/dev/null", "core.quotePath=false"))
        plain.read("init", "--quiet", "--bare", "--template=", f"--object-format={repository.object_format()}")
        objects = str(repository.git_path("objects"))
        yield plain.with_env(GIT_DIR=".", GIT_OBJECT_DIRECTORY=objects, GIT_ATTR_NOSYSTEM="1")
