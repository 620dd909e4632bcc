"""The user's list of directories that guests share, each with its project.

A guest could put a project of its own making in one. So a command that is given there never looks for one there.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from agentvm import files, formats
from agentvm.errors import InputError


def note(project: Path, holder: Path, directories: Iterable[Path]) -> None:
    """Replaces what was noted for this holder, which is a VM's directory."""
    entry = _entry(holder)
    if entry.exists():
        formats.read(entry)
    if names := sorted(map(str, directories)):
        files.write(entry, json.dumps({"version": 1, "project": str(project), "directories": names}))
    else:
        entry.unlink(missing_ok=True)


def follow(project: Path, holders: Iterable[tuple[Path, Path]]) -> None:
    """Keep what was noted when a project or its VMs have moved. Each pair is a VM's old directory and its new one."""
    for old, new in holders:
        if _entry(old).exists():
            note(project, new, _read(_entry(old))[1])
            if old != new:
                _entry(old).unlink()


def projects_sharing(directory: Path) -> set[Path]:
    entries = map(_read, _list().glob("[!.]*.json"))
    return {project for project, directories in entries if any(map(directory.is_relative_to, directories))}


def _read(path: Path) -> tuple[Path, list[Path]]:
    try:
        entry = json.loads(formats.read(path))
        return Path(entry["project"]), [Path(name) for name in entry["directories"]]
    except (ValueError, LookupError, TypeError):
        # Not passed over, since it may be what says that this very directory is shared.
        raise InputError(f"{path} is damaged", "delete it, and restart the guests that have `mounts`") from None


def _entry(holder: Path) -> Path:
    return _list() / f"{hashlib.sha256(bytes(holder)).hexdigest()[:16]}.json"


def _list() -> Path:
    return platformdirs.user_state_path("agentvm") / "shared"
