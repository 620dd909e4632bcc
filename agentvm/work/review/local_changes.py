"""Keeps a merge from overwriting what the user has not committed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from agentvm.work.code.repository import Repository


def changed_paths(repository: Repository, old: str, new: str) -> set[str]:
    return _split(repository.text("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old, new))


def in_the_way(repository: Repository, paths: set[str]) -> list[str]:
    """Return the modified, untracked and ignored files that writing `paths` would replace.

    Git refuses to replace the first two kinds, but it replaces an ignored file, such as .env, without a word.
    """
    root = repository.root
    status = repository.text("status", "--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules=all")
    modified = {entry[3:] for entry in _split(status)}
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    places = paths | {parent for parent in parents if _is_file_or_link(root / parent)}
    tracked = _split(repository.text("ls-files", "-z"))
    # A tracked directory that becomes a file is in the way only by the untracked files that it holds.
    tracked_directories = {str(parent) for path in tracked for parent in PurePosixPath(path).parents}
    found = modified & places
    for place in places - tracked:
        if place in tracked_directories:
            found |= _split(repository.text("ls-files", "-z", "--others", "--", f":(literal){place}"))
        elif os.path.lexists(root / place) and not _is_alias(root, place, paths & tracked):
            found.add(place)
    return sorted(found)


def differing_from(repository: Repository, snapshot: str, paths: Sequence[str]) -> list[str]:
    """Return those of the uncommitted `paths` that the commit `snapshot` does not hold as they are now."""
    with repository.staging() as staged:
        tree = staged.text("write-tree")
    # An ignored file is in neither tree, so it is told apart by not showing as a change to HEAD.
    held = changed_paths(repository, repository.head() or repository.empty_tree(), tree)
    return sorted(set(paths) - (held - changed_paths(repository, snapshot, tree)))


@contextmanager
def stashed(repository: Repository, paths: Sequence[str], message: str) -> Iterator[None]:
    """Move these uncommitted files to a stash, and put them back if the block fails."""
    if paths:
        command = ("stash", "push", "--quiet", "--include-untracked", f"--message={message}")
        repository.read(*command, "--", *(f":(literal){path}" for path in paths))
    try:
        yield
    except BaseException:
        if paths:
            repository.read("stash", "pop", "--quiet", "--index")
        raise


def _is_file_or_link(path: Path) -> bool:
    return os.path.lexists(path) and (path.is_symlink() or not path.is_dir())


def _is_alias(root: Path, path: str, tracked: set[str]) -> bool:
    """Return whether the path only names a tracked file in another case, as it can on macOS's file system."""
    twins = [root / other for other in tracked if other.casefold() == path.casefold() and os.path.lexists(root / other)]
    return any(os.path.samestat(twin.lstat(), (root / path).lstat()) for twin in twins)


def _split(listing: str) -> set[str]:
    return set(listing.split("\0")) - {""}
