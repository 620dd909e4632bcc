"""Records the work on disks that cannot be searched: a stopped guest's disk, and its snapshots.

A record identifies each piece of work by a "key": a commit id or a checksum. Once this computer has a copy of all the
recorded work, the disk may be deleted without starting the guest to search it.
"""

import re
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.hosts import BASE_SNAPSHOT, Vm
from agentvm.project import StackFiles
from agentvm.work.code.ledger import Ledger

SnapshotKind = Literal["base", "automatic", "named"]

# Matches only agentvm's timestamped snapshots, so that a user's own, such as `pre-upgrade`, is never pruned.
_AUTOMATIC_NAME = re.compile(r"pre-\d{8}-\d{6}(-\d+)?")


class _DiskContents(BaseModel):
    stamp: str  # Changes when the disk does. This record is valid only while the disk still has this stamp.
    keys: set[str]


class _StoredRecords(BaseModel):
    version: Literal[1] = 1
    stopped: _DiskContents | None = None
    snapshots: dict[str, _DiskContents] = {}


def kind_of(snapshot: str) -> SnapshotKind:
    if snapshot == BASE_SNAPSHOT:
        return "base"
    return "automatic" if _AUTOMATIC_NAME.fullmatch(snapshot) else "named"


class DiskRecords:
    """The records of what is on one guest's stopped disk and in its snapshots."""

    def __init__(self, stack: StackFiles, vm: Vm) -> None:
        self._vm = vm
        self._ledger = Ledger.for_guest(stack, vm.machine.name)
        self._path = stack.private("disks", f"{vm.machine.name}.json")

    def record_stopped(self, keys: set[str]) -> None:
        if stamp := self._vm.disk_stamp():
            self._save(self._load().model_copy(update={"stopped": _DiskContents(stamp=stamp, keys=keys)}))

    def keys_when_stopped(self) -> set[str] | None:
        """Return the ids of the work on the guest's disk when it stopped, or None if the guest may have run since."""
        stopped = self._load().stopped
        return stopped.keys if stopped and stopped.stamp == self._vm.disk_stamp() else None

    def is_saved_locally(self, keys: set[str] | None) -> bool:
        return keys is not None and self._ledger.already_saved(keys) == keys

    def record_snapshot(self, name: str, keys: set[str]) -> None:
        records, taken = self._load(), self._vm.snapshots.times()
        records.snapshots[name] = _DiskContents(stamp=_snapshot_stamp(taken[name]), keys=keys)
        records.snapshots = {name: contents for name, contents in records.snapshots.items() if name in taken}
        self._save(records)

    def snapshots_with_work(self) -> list[str]:
        """List the user-named snapshots that may hold work which this computer lacks."""
        known = {(name, each.stamp): each.keys for name, each in self._load().snapshots.items()}
        taken = self._vm.snapshots.times().items()
        named = [(name, _snapshot_stamp(time)) for name, time in taken if kind_of(name) == "named"]
        return [name for name, stamp in named if not self.is_saved_locally(known.get((name, stamp)))]

    def _load(self) -> _StoredRecords:
        try:
            return _StoredRecords.model_validate_json(formats.read(self._path))
        except (FileNotFoundError, ValidationError):
            return _StoredRecords()  # This is safe: a disk or snapshot with no record is never assumed to be saved.

    def _save(self, records: _StoredRecords) -> None:
        files.write(self._path, records.model_dump_json())


def _snapshot_stamp(taken: datetime) -> str:
    return str(int(taken.timestamp()))
