"""Writes that are whole or absent, whenever the program dies."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
        draft.write(content.encode() if isinstance(content, str) else content)
        draft.flush()
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


@contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """Yield a directory to fill, which becomes `path` only if the block succeeds.

    The caller sees to it that nobody else is making the same one.
    """
    draft = path.with_name(f"{path.name}.partial")
    remove(draft)
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.rename(path)
    finally:
        remove(draft)


def remove(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


def room(directory: Path) -> int:
    """How many bytes a guest may cause to be written there. It takes a quarter of what is left at most."""
    return shutil.disk_usage(directory).free // 4
