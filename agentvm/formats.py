"""Every stored format has a version. What has none is version 1, and what a newer agentvm wrote is left alone."""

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
    if isinstance(version, float) and version.is_integer():  # As Pulumi hands every number over.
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
    """A JSON file's content. Whether it is damaged is for its reader to say."""
    content, found = path.read_bytes(), None
    with suppress(ValueError):
        found = json.loads(content)
    if isinstance(found, dict):
        require_known(path, found.get("version", VERSION))
    return content


def load(path: Path, parse: Callable[[bytes], T], fix: str) -> T:
    """Return a JSON file's value. `fix` is what to do if it has been emptied or cut."""
    try:
        return parse(read(path))
    except ValueError:
        raise InputError(f"{path} is damaged", fix) from None


def read_line(path: Path, fix: str) -> str:
    """Return the value in a file of one line. Only the newline shows that none of it was cut off."""
    if not (text := path.read_text(errors="replace")).endswith("\n") or not text.strip():
        raise InputError(f"{path} is damaged", fix)
    return text.strip()


def directory(path: Path) -> Path:
    """One that is about to be used, made if need be. Its version stands for the files in it that have none."""
    mark = path / "version"
    try:
        if not (version := mark.read_text(errors="replace").strip()):
            raise InputError(f"{mark} is empty", "delete it, and it is written again")
        require_known(path, version)
    except FileNotFoundError:
        files.write(mark, f"{VERSION}\n")
    return path
