"""The small files in which the runner and the workstation's calls tell each other about one job."""

import errno
import json
import os
import shutil
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Status:
    def __init__(self, root: Path, job: str) -> None:
        self.directory = root / "var/lib/agentvm-jobs" / job
        self._overflow = root / "run/agentvm-jobs/overflow" / job  # The files go here when the disk is full.

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def read(self, name: str) -> Json:
        return dict(json.loads(path.read_bytes())) if (path := self._find(name)) else {}

    def write(self, name: str, value: Json) -> None:
        try:
            write_json(self.directory / name, value)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EROFS):
                raise
            self._overflow.mkdir(parents=True, exist_ok=True)
            write_json(self._overflow / name, value)

    def last_change(self) -> float:
        return max((place.stat().st_mtime for place in (self.directory, self._overflow) if place.exists()), default=0)

    def delete(self) -> None:
        for place in (self.directory, self._overflow):
            shutil.rmtree(place, ignore_errors=True)

    def _find(self, name: str) -> Path | None:
        return next(filter(Path.exists, [self._overflow / name, self.directory / name]), None)


def write_json(path: Path, value: object, beside: Path | None = None) -> None:
    draft = (beside or path).with_suffix(f".{os.getpid()}")
    with draft.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
