"""Records of which workstation directories are mounted in guests, and of the project that each guest belongs to.

A guest could plant a malicious project in a mounted directory. So an agentvm command run in such a directory uses the
recorded project, and does not search for a Pulumi.yaml.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from agentvm import files, formats


def record_mounts(project: Path, vm: Path, directories: Iterable[Path]) -> None:
    """Record the directories that a VM mounts, replacing its earlier record. `vm` is the VM's directory."""
    entry = _record_file(vm)
    if entry.exists():
        formats.read(entry)  # This raises if a newer agentvm wrote the record, so that it is not overwritten.
    if names := sorted(map(str, directories)):
        files.write(entry, json.dumps({"version": 1, "project": str(project), "directories": names}))
    else:
        entry.unlink(missing_ok=True)


def update_paths(project: Path, moves: Iterable[tuple[Path, Path]]) -> None:
    """Update the records after a project or its VMs have moved. `moves` has each VM's old and new directory."""
    for old, new in moves:
        if _record_file(old).exists():
            record_mounts(project, new, _read(_record_file(old))[1])
            if old != new:
                _record_file(old).unlink()


def projects_sharing(directory: Path) -> set[Path]:
    """Return the projects whose guests mount `directory` or one of its parents."""
    entries = map(_read, records_directory().glob("[!.]*.json"))
    return {project for project, directories in entries if any(map(directory.is_relative_to, directories))}


def _read(path: Path) -> tuple[Path, list[Path]]:
    """Return a record's project and directories. Raise if it is damaged: skipping it could hide a guest's mount."""

    def parse(content: bytes) -> tuple[Path, list[Path]]:
        record = json.loads(content)
        return Path(record["project"]), [Path(name) for name in record["directories"]]

    return formats.load(path, parse, "delete it, and restart the guests that have `mounts`")


def _record_file(vm: Path) -> Path:
    return records_directory() / f"{hashlib.sha256(bytes(vm)).hexdigest()[:16]}.json"


def records_directory() -> Path:
    return platformdirs.user_state_path("agentvm") / "shared"
