"""Creates placeholders: empty files or directories that stand in for missing paths, so those can be mounted read-only.

Deleting a placeholder would unmount it in every jail. So each running jail holds a lease: a locked file, with a list
of the placeholders that it needs. On exit, a jail deletes the listed placeholders that no running jail still needs.
"""

import fcntl
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock

from agentvm import files
from agentvm.guardrails.jail import untrusted

Placeholders = dict[str, str | None]  # This maps each path to the file's contents, or to None for a directory.


class PlaceholderLease:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._directory_lock = FileLock(directory / "lock")
        self._lease_path = directory / f"{uuid.uuid4().hex}.held"
        self._placeholders: Placeholders = {}

    def __enter__(self) -> Self:
        self._directory.mkdir(parents=True, exist_ok=True)
        with self._directory_lock:
            self._lease_file = self._lease_path.open("w")
            fcntl.flock(self._lease_file, fcntl.LOCK_EX)
        return self

    def __exit__(self, *_: object) -> None:
        with self._directory_lock:
            self._lease_file.close()
            leases = set(self._directory.glob("*.held"))
            ended = {lease for lease in leases if not _is_locked(lease)}
            unneeded, needed = _read_leases(ended), _read_leases(leases - ended)
            for path in sorted(unneeded.keys() - needed.keys(), reverse=True):
                _remove_if_unchanged(Path(path), unneeded[path])
            for lease in ended:
                lease.with_suffix(".json").unlink(missing_ok=True)
                lease.unlink()

    def ensure_exist(self, wanted: Mapping[Path, str | None]) -> None:
        """Create a placeholder at each missing path, and record all the placeholders that this jail relies on."""
        with self._directory_lock:
            existing = _read_leases(set(self._directory.glob("*.held")))
            missing = {path: content for path, content in wanted.items() if not path.exists()}
            self._placeholders |= {p: existing[p] for p in existing if any(path.is_relative_to(p) for path in wanted)}
            self._placeholders |= {str(path): content for path, content in missing.items()}
            record = {"version": 1, "placeholders": self._placeholders}
            files.write(self._lease_path.with_suffix(".json"), json.dumps(record))
            for path, content in missing.items():
                with suppress(FileExistsError):
                    _create_placeholder(path, content)


def _read_leases(leases: set[Path]) -> Placeholders:
    placeholders: Placeholders = {}
    for lease in leases:
        record = untrusted.parse_json_object(untrusted.read(lease.with_suffix(".json")))
        placeholders |= untrusted.dict_or_empty(record.get("placeholders"))
    return placeholders


def _is_locked(lease: Path) -> bool:
    with lease.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def _create_placeholder(path: Path, content: str | None) -> None:
    if content is None:
        path.mkdir()
    else:
        with path.open("x") as file:
            file.write(content)


def _remove_if_unchanged(path: Path, content: str | None) -> None:
    with suppress(OSError):  # The user may have deleted the placeholder, or put files inside it.
        if content is None:
            path.rmdir()
        elif path.lstat().st_size == len(content) and untrusted.read(path) == content.encode():
            path.unlink()
