"""Reading agentvm's stored files. Each has a format version (1 if absent). A file from a newer agentvm is refused."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from agentvm import files
from agentvm.errors import InputError

T = TypeVar("T")

VERSION = 1


def require_known(what: object, version: object) -> None:
    """Raise unless `version` is the format version that this agentvm reads. `what` names the file in the error."""
    if isinstance(version, float) and version.is_integer():  # Pulumi passes every number as a float.
        version = int(version)
    if version in (VERSION, str(VERSION)):
        return
    if str(version).isdecimal() and str(version).strip("0"):
        raise InputError(
            f"{what} is from a newer agentvm: its format is version {version!s:.20}, and this one reads {VERSION}",
            "upgrade agentvm",
        )
    raise InputError(f"{what} has {version!r:.20} for its version", f"write {VERSION}")


def read(path: Path) -> bytes:
    """Return a JSON file's bytes, or raise if its format is newer. Invalid JSON is left for the caller to report."""
    content = path.read_bytes()
    with suppress(ValueError):
        if isinstance(document := json.loads(content), dict):
            require_known(path, document.get("version", VERSION))
    return content


def load(path: Path, parse: Callable[[bytes], T], fix: str) -> T:
    """Read a JSON file with `parse`. If that fails, raise an error that calls the file damaged and suggests `fix`."""
    try:
        return parse(read(path))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged", fix) from None


def read_line(path: Path, fix: str) -> str:
    """Return the value in a one-line file. A missing final newline means that the file was truncated."""
    if not (text := path.read_text(errors="replace")).endswith("\n") or not text.strip():
        raise InputError(f"{path} is damaged", fix)
    return text.strip()


def directory(path: Path) -> Path:
    """Return `path` after checking the format version in its `version` file. If that file is missing, create it."""
    version_file = path / "version"
    try:
        if not (version := version_file.read_text(errors="replace").strip()):
            raise InputError(f"{version_file} is empty", "delete it, and it is written again")
        require_known(path, version)
    except FileNotFoundError:
        files.write(version_file, f"{VERSION}\n")
    return path
