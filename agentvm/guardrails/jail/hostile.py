"""Files that the jail could have left, as links, pipes or gigabytes."""

import json
import os
import shutil
import stat
from pathlib import Path
from typing import Any

from agentvm import files

_LARGEST = 16 << 20


def read(path: Path) -> bytes:
    """Empty for anything but a regular file of a sane size."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return b""
    try:
        status = os.fstat(descriptor)
        return (
            os.read(descriptor, status.st_size) if stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST else b""
        )
    finally:
        os.close(descriptor)


def write(path: Path, content: str) -> None:
    if path.is_dir():
        remove(path)
    files.write(path, content, 0o600)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def parse_object(raw: bytes) -> dict[str, Any]:
    """Empty for anything but a JSON object."""
    try:
        return as_object(json.loads(raw))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
