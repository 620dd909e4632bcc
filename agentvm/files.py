"""Writes that are whole or absent, whenever the program dies."""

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
    with drafting(path, mode) as draft:
        draft.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def drafting(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """Yield a file to fill, which becomes `path` only if the block succeeds."""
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
            raise OSError(error.errno, error.strerror, str(path)) from None  # A failed write names no file.
        raise


def sync(*paths: Path) -> None:
    """Wait until these files, or the names in these directories, are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """Yield a directory to fill, which becomes `path` only if the block succeeds.

    The caller sees to it that nobody else is making the same one.
    """
    _clear(draft := _draft_of(path))
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in filter(Path.is_file, draft.iterdir()):
            with file.open("rb") as written:
                os.fsync(written.fileno())  # Or a power cut could keep the name and lose the content.
        draft.rename(path)
    finally:
        _clear(draft)


def remove(directory: Path) -> None:
    """It loses its name first, so that half of it is never taken for the whole."""
    _clear(draft := _draft_of(directory))
    if directory.exists():
        directory.rename(draft)
        _clear(draft)


def link(path: Path, target: Path) -> None:
    """Make a symbolic link, in the place of any that is there."""
    (draft := path.with_name(f"{path.name}-{secrets.token_hex(4)}")).symlink_to(target)
    draft.replace(path)


def copy(source: Path, destination: Path, leave_out: Container[Path] = ()) -> None:
    """Copy a file, a link or a tree to disk, so that the original can be deleted. Sockets are left out."""
    if source.is_symlink():
        destination.symlink_to(source.readlink())
    elif source.is_file():
        with Path(shutil.copy2(source, destination)).open("rb") as written:
            os.fsync(written.fileno())
    elif source.is_dir() and source not in leave_out:
        destination.mkdir(mode=source.stat().st_mode & 0o777)
        for path in source.iterdir():
            copy(path, destination / path.name, leave_out)


def take_mark(path: Path) -> bool:
    """Whether the file was there. It is gone afterwards, so only one caller is told so."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def room(directory: Path) -> int:
    """How many bytes a guest may cause to be written there. It takes a quarter of what is left at most."""
    return shutil.disk_usage(directory).free // 4


@contextmanager
def needing_room() -> Iterator[None]:
    """Gives a full disk its own fix, whichever program met it."""
    try:
        yield
    except (OSError, AgentvmError) as error:
        cause = error.cause if isinstance(error, AgentvmError) else str(error)
        if not any(os.strerror(number) in cause for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        fix = "make room, and run the command again; `agentvm prune` removes the images that nothing uses"
        raise FailedError(cause, fix) from None


def _draft_of(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.partial")


def _clear(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)
