"""Merges a run's main work into the user's current branch. It runs no hook, since the run may have changed any."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from agentvm.errors import FailedError, InputError
from agentvm.text import escaped, one_line
from agentvm.work.code import lfs
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import summarize
from agentvm.work.review import changes, concerns, local_changes
from agentvm.work.runs.record import Record

_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert", "rebase-apply": "am"}
_MERGE = ("merge", "--quiet", "--no-edit", "--no-log", "--commit", "--no-squash", "--no-autostash")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")


@dataclass(frozen=True)
class Merged:
    repository: str
    branch: str
    commit: str  # The branch's commit after the merge.
    commit_count: int  # How many of the run's commits the branch lacked.
    notes: list[str]


def merge(record: Record, confirm: concerns.Confirm, into: Path | None = None) -> Merged:
    """Merge in the run's repository, or in the clone at `into`. A merge that fails leaves everything as it was."""
    commit, origin = changes.require_main_work(record).commit, Repository(record.checkout.repository)
    root = Repository.find(into).root if into else origin.root
    # Git would otherwise be free to move the agent's new file into a directory that the user has renamed.
    repository = Repository(root, settings=("merge.directoryRenames=conflict",))
    branch = _require_branch(record, repository)
    if repository.store != origin.store:
        repository.with_env(GIT_ALLOW_PROTOCOL="file").read(*_FETCH, "--", str(origin.store), commit)
    head = repository.head()
    if not (summary := summarize(repository, branch, commit, head)).commit_count:
        return Merged(str(root), branch, head, 0, _about_submodules(record))
    paths = _incoming_paths(record, repository, head, commit)
    _require_lfs_content(record, origin, repository, head, commit)
    start, snapshot = changes.starting_point(record, repository)
    _superseded_files(repository, paths, snapshot)  # Refuse before asking.

    flags = {change.path: change.flag for change in summary.files if change.flag}
    hooks = {path: "git hooks" for path in _printable(_hooks_among(repository, paths)) if path not in flags}
    found = [*concerns.about_tests(record), *concerns.about_files(flags | hooks, summary.flagged_count + len(hooks))]
    if start and head and (count := int(repository.text("rev-list", "--count", start, f"^{head}"))):
        found.append(f"The run began on {concerns.commit_count(count)} that {branch} lacks, and would now get.")
    if found:
        confirm(found, f"merges run {record.id} into {branch}")
    if (repository.branch(), repository.head()) != (branch, head):
        raise FailedError(f"nothing was merged, as HEAD has moved in {root}", "run the command again")

    notes = [*concerns.remarks(record, commit), *_about_submodules(record)]
    superseded, stash = _superseded_files(repository, paths, snapshot), f"Sent to run {record.id}"
    with local_changes.stashed(repository, superseded, stash):
        _merge_or_undo(record, repository, commit)
    if superseded:
        names = concerns.listed(_printable(superseded))
        notes.append(f"The run went on from your uncommitted {names}. Your versions are in the stash `{stash}`.")
    return Merged(str(root), branch, repository.head(), summary.commit_count, notes)


def _require_branch(record: Record, repository: Repository) -> str:
    if repository.is_bare:
        raise InputError(
            f"{repository.root} is a bare repository, which has no work tree to merge in",
            f"name your clone of {record.checkout.source} with --into PATH, or use `agentvm runs pr {record.id}`",
        )
    for name, command in _UNFINISHED.items():
        if repository.git_path(name).exists():
            raise FailedError(f"a `git {command}` is unfinished in {repository.root}", "finish it or abort it first")
    if not (branch := repository.branch()):
        raise FailedError(f"{repository.root} is on no branch", "choose one there with `git switch`")
    return branch


def _incoming_paths(record: Record, repository: Repository, head: str, commit: str) -> set[str]:
    if not head:
        return local_changes.changed_paths(repository, repository.empty_tree(), commit)
    if not (bases := repository.text("merge-base", "--all", head, commit, missing_ok=True).split()):
        raise FailedError(
            f"run {record.id} shares no history with the current branch of {repository.root}",
            "switch to the branch that the run began on, or name its repository with --into PATH",
        )
    return {path for base in bases for path in local_changes.changed_paths(repository, base, commit)}


def _require_lfs_content(record: Record, origin: Repository, repository: Repository, head: str, commit: str) -> None:
    """Raise unless the run's LFS content is here, because git-lfs would fail with the merge half checked out."""
    if not lfs.is_used(repository, filter(None, [head, commit])):
        return
    pulled, store, known = lfs.Store(origin), lfs.Store(repository), lfs.pointers(repository, head) if head else {}
    for oid, size in lfs.pointers(repository, commit).items():
        if oid in known or store.has(oid, size):
            continue
        if not pulled.has(oid, size):
            raise FailedError(
                f"nothing was merged, as the LFS object {oid[:12]} is not on this computer",
                f"see what `agentvm runs show {record.id}` says was left in the guest, or run `git lfs fetch --all`",
            )
        with pulled.path(oid).open("rb") as content:
            store.add(oid, size, lfs.read_chunks(content, size))


def _superseded_files(repository: Repository, paths: set[str], snapshot: str) -> list[str]:
    """Return the uncommitted files in the merge's way, which `--dirty` sent as they are now. Raise for any other."""
    files = local_changes.in_the_way(repository, paths)
    if unsaved := local_changes.differing_from(repository, snapshot, files) if files and snapshot else files:
        raise FailedError(
            f"nothing was merged, as that would overwrite your uncommitted {concerns.listed(_printable(unsaved))}",
            f"commit, stash or move that in {repository.root}, and merge again",
        )
    return files


def _hooks_among(repository: Repository, paths: set[str]) -> list[str]:
    """Return the paths in the user's `core.hooksPath`, which can have any name."""
    configured = repository.text("config", "--type=path", "--get-all", "core.hooksPath", missing_ok=True).splitlines()
    places = [os.path.relpath((repository.root / each).resolve(), repository.root).casefold() for each in configured]
    return [path for path in paths if any(map(PurePosixPath(path.casefold()).is_relative_to, places))]


def _merge_or_undo(record: Record, repository: Repository, commit: str) -> None:
    subject = one_line(record.prompt.strip().partition("\n")[0], 50)
    try:
        repository.read(*_MERGE, f"--message=Merge run {record.id}: {subject}", commit)
    except FailedError as error:
        conflicts: list[str] = []
        if repository.git_path("MERGE_HEAD").exists():
            unmerged = repository.text("ls-files", "-z", "--unmerged").split("\0")[:-1]
            conflicts = _printable({entry.partition("\t")[2] for entry in unmerged})
            repository.read("merge", "--abort")
        by_hand = shlex.join(["git", "-C", str(repository.root), "merge", commit[:12]])
        why = f"it conflicts in {concerns.listed(conflicts)}" if conflicts else f"git refused: {error.cause}"
        raise FailedError(f"nothing was merged, as {why}", f"merge it yourself with `{by_hand}`") from None


def _about_submodules(record: Record) -> list[str]:
    return [
        f"The submodule {work.submodule} has work too. To merge it, run there: "
        f"git fetch {shlex.quote(str(work.store))} {work.commit} && git merge FETCH_HEAD"
        for work in changes.submodule_work(record)
    ]


def _printable(paths: Iterable[str]) -> list[str]:
    return sorted(escaped(os.fsencode(path)) for path in paths)
