"""Only what exists can be mounted read-only, so something empty holds the place of what must not be made.

Removing a placeholder would unmount it in every jail. So each jail keeps a locked list of those that it relies on, the
last to leave removes them, and the list of a jail that was killed is cleared up by the next.
"""

import fcntl
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from agentvm import files
from agentvm.guardrails.jail import hostile

Placeholders = dict[str, str | None]  # By path: a file's content, or None for a directory.


class Lease:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = directory / f"{uuid.uuid4().hex}.held"
        self._held: Placeholders = {}

    @contextmanager
    def open(self) -> Iterator["Lease"]:
        self._directory.mkdir(parents=True, exist_ok=True)
        with self._exclusive():
            lock = self._lock.open("w")
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield self
        finally:
            with self._exclusive():
                lock.close()
                self._clear_up()

    def hold(self, wanted: Mapping[Path, str | None]) -> None:
        """See that each path exists for as long as the lease is open."""
        with self._exclusive():
            made = {path: content for lock in self._locks() for path, content in _listed(lock).items()}
            missing = {path: content for path, content in wanted.items() if not path.exists()}
            self._held |= {path: made[path] for path in made if any(want.is_relative_to(path) for want in wanted)}
            self._held |= {str(path): content for path, content in missing.items()}
            files.write(self._lock.with_suffix(".json"), json.dumps({"version": 1, "placeholders": self._held}))
            for path, content in missing.items():
                with suppress(FileExistsError):
                    _make(path, content)

    def _clear_up(self) -> None:
        ended = [lock for lock in self._locks() if not _is_held(lock)]
        needed = {path for lock in self._locks() if lock not in ended for path in _listed(lock)}
        left = {path: content for lock in ended for path, content in _listed(lock).items()}
        for path in sorted(left.keys() - needed, reverse=True):
            _remove_if_unchanged(Path(path), left[path])
        for lock in ended:
            lock.with_suffix(".json").unlink(missing_ok=True)
            lock.unlink()

    def _locks(self) -> list[Path]:
        return list(self._directory.glob("*.held"))

    def _exclusive(self) -> FileLock:
        return FileLock(self._directory / "lock")


def _listed(lock: Path) -> Placeholders:
    return hostile.as_object(hostile.parse_object(hostile.read(lock.with_suffix(".json"))).get("placeholders"))


def _is_held(lock: Path) -> bool:
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _make(path: Path, content: str | None) -> None:
    if content is None:
        path.mkdir()
    else:
        with path.open("x") as file:
            file.write(content)


def _remove_if_unchanged(path: Path, content: str | None) -> None:
    with suppress(OSError):  # The user has removed it, or put something in it.
        if content is None:
            path.rmdir()
        elif path.lstat().st_size == len(content) and hostile.read(path) == content.encode():
            path.unlink()
