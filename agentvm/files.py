"""Atomic file operations: a crash or a power cut never leaves a half-written file or directory."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from agentvm.errors import AgentvmError, FailedError


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Write a file atomically, creating its parent directories."""
    with atomic_writer(path, mode) as draft:
        draft.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic_writer(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """Yield a temporary file to write, and rename it to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w+b") as draft:
            yield draft
            draft.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(name).replace(path)
    except BaseException as error:
        Path(name).unlink(missing_ok=True)
        if isinstance(error, OSError):
            # The error from a failed write does not say which file was being written.
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory to fill, and rename it to `path` only if the block succeeds.

    The caller must ensure that no other process creates the same directory at the same time.
    """
    _delete_tree(draft := _partial_path(path))
    draft.mkdir(parents=True)
    try:
        yield draft
        # Without this flush, a power cut could leave the renamed directory with empty files.
        sync(*filter(Path.is_file, draft.iterdir()))
        draft.rename(path)
    finally:
        _delete_tree(draft)


def remove(directory: Path) -> None:
    """Delete a directory tree. It is renamed first, so that a half-deleted tree is never mistaken for a whole one."""
    _delete_tree(draft := _partial_path(directory))
    if directory.exists():
        directory.rename(draft)
        _delete_tree(draft)


def link(path: Path, target: Path) -> None:
    """Create a symbolic link at `path`, atomically replacing any existing link."""
    (draft := path.with_name(f"{path.name}-{secrets.token_hex(4)}")).symlink_to(target)
    draft.replace(path)


def copy(source: Path, destination: Path, excluded: Container[Path] = ()) -> None:
    """Copy a file, link or tree and flush it to disk, so that the source can safely be deleted. Sockets are skipped."""
    if source.is_symlink():
        destination.symlink_to(source.readlink())
    elif source.is_file():
        shutil.copy2(source, destination)
        sync(destination)
    elif source.is_dir() and source not in excluded:
        destination.mkdir(mode=source.stat().st_mode & 0o777)
        for path in source.iterdir():
            copy(path, destination / path.name, excluded)


def delete_if_exists(path: Path) -> bool:
    """Delete the file and return whether it existed. Of several concurrent callers, only one gets True."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def guest_write_limit(directory: Path) -> int:
    """Return how many bytes of a guest's data agentvm may write to `directory`: a quarter of the free space."""
    return shutil.disk_usage(directory).free // 4


@contextmanager
def explain_full_disk() -> Iterator[None]:
    """Turn any "disk full" or "quota exceeded" error from the block into an error that says how to free space."""
    try:
        yield
    except (OSError, AgentvmError) as error:
        cause = error.cause if isinstance(error, AgentvmError) else str(error)
        if not any(os.strerror(number) in cause for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        fix = "make room, and run the command again; `agentvm prune` removes the images that nothing uses"
        raise FailedError(cause, fix) from None


def _partial_path(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.partial")


def _delete_tree(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)
