"""Every stored format has a version. What has none is version 1, and what a newer agentvm wrote is left alone."""

import json
from contextlib import suppress
from pathlib import Path

from agentvm import files
from agentvm.errors import InputError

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


def directory(path: Path) -> Path:
    """One that is about to be used, made if need be. Its version stands for the files in it that have none."""
    mark = path / "version"
    try:
        require_known(path, mark.read_text(errors="replace").strip())
    except FileNotFoundError:
        files.write(mark, f"{VERSION}\n")
    return path
