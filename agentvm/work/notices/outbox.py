"""Keeps each run's notices in a file beside its record, so that each is raised once, and posted until it arrives."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files
from agentvm.project import StackFiles
from agentvm.work.notices.notice import Notice
from agentvm.work.runs.record import Records

FIRST_RETRY = 30  # Seconds. The wait doubles after each failure.
LONGEST_RETRY = 3600

_FILE = "notices.json"


class Attempts(BaseModel):
    """The failures to deliver a notice in one way, which decide when it is tried again."""

    failures: int = 0
    last: float = 0
    target: str = ""  # A digest of the secret or the command that failed. A corrected one is tried at once.

    def is_due(self, target: str) -> bool:
        wait = min(FIRST_RETRY << min(max(self.failures - 1, 0), 20), LONGEST_RETRY)
        # The time since the last failure is negative if the clock has been set back.
        return not self.has_failed(target) or not 0 <= time.time() - self.last < wait

    def has_failed(self, target: str) -> bool:
        return bool(self.failures) and target == self.target

    def after_failure(self, target: str) -> "Attempts":
        return Attempts(failures=self.failures + 1 if target == self.target else 1, last=time.time(), target=target)


class Entry(BaseModel):
    notice: Notice
    raised: float
    to_post: bool  # Only a notice that is raised while the stack has a webhook is ever posted.
    posts: Attempts = Attempts()
    calls: Attempts = Attempts()  # Those of `runs.notify`, which is called for ended runs alone.


class _Stored(BaseModel):
    version: Literal[1] = 1
    entries: list[Entry] = []


class Outbox:
    def __init__(self, stack: StackFiles) -> None:
        self._records, self._directory = Records(stack), stack.private("runs")

    def of_run(self, run: str) -> list[Entry]:
        return _read(self._records.directory(run) / _FILE)

    def all(self) -> list[Entry]:
        """Return the notices of all runs, oldest first."""
        entries = [entry for path in self._directory.glob(f"*/{_FILE}") for entry in _read(path)]
        return sorted(entries, key=lambda entry: entry.raised)

    def add(self, run: str, notices: Sequence[Notice], *, to_post: bool) -> None:
        """Store those of these notices that the run has not had."""
        with self._editing(run) as entries:
            known = {(entry.notice.kind, entry.notice.subject) for entry in entries}
            new = [notice for notice in notices if (notice.kind, notice.subject) not in known]
            entries.extend(Entry(notice=notice, raised=time.time(), to_post=to_post) for notice in new)

    def update(self, notice: Notice, **fields: object) -> None:
        with self._editing(notice.run) as entries:
            entries[:] = [each.model_copy(update=fields) if each.notice == notice else each for each in entries]

    @contextmanager
    def _editing(self, run: str) -> Iterator[list[Entry]]:
        with FileLock(self._directory / ".notices"):
            yield (entries := self.of_run(run))
            if self._records.has(run):  # Writing would bring back the directory of a run that has been removed.
                files.write(self._records.directory(run) / _FILE, _Stored(entries=entries).model_dump_json(), 0o600)


def _read(path: Path) -> list[Entry]:
    try:
        return _Stored.model_validate_json(path.read_bytes()).entries
    except (FileNotFoundError, ValidationError):
        return []  # At worst, a damaged file costs a notice or repeats one. That must not stop a collection.
