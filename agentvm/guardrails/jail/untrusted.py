"""Safe access to files that a jail can write, and may have replaced with links, pipes or huge files."""

import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm import files

_MAX_FILE_BYTES = 16 << 20


def read(path: Path) -> bytes:
    """Return the file's contents, or b"" if it is missing, too large or not a regular file."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size < _MAX_FILE_BYTES:
            return file.read(status.st_size)
    return b""


def write_json(path: Path, content: dict[str, Any]) -> None:
    if path.is_dir():
        remove(path)
    files.write(path, json.dumps(content, indent=2), 0o600)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def parse_json_object(raw: bytes) -> dict[str, Any]:
    """Parse a JSON object. Return {} for any other input."""
    with suppress(ValueError, RecursionError):
        return dict_or_empty(json.loads(raw))
    return {}


def dict_or_empty(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
