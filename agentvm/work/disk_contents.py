"""What was on the disks that cannot be asked: a stopped guest's, and its snapshots'.

A record has the keys of all that was found there. Such a disk holds nothing unfetched while this computer has them all.
"""

import re
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.hosts import BASE_SNAPSHOT, Host
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.work.code.ledger import Ledger

SnapshotKind = Literal["base", "automatic", "named"]

# Exact, so that a `pre-upgrade` that was taken in Proxmox itself is never pruned.
_AUTOMATIC = re.compile(r"pre-\d{8}-\d{6}(-\d+)?")


class _Contents(BaseModel):
    stamp: str  # The record is of no other disk than the one that has this.
    keys: set[str]


class _Records(BaseModel):
    version: Literal[1] = 1
    stopped: _Contents | None = None
    snapshots: dict[str, _Contents] = {}


def kind_of(snapshot: str) -> SnapshotKind:
    return "base" if snapshot == BASE_SNAPSHOT else "automatic" if _AUTOMATIC.fullmatch(snapshot) else "named"


class Disks:
    """One guest's."""

    def __init__(self, stack: StackFiles, host: Host, machine: Machine) -> None:
        self._host, self._machine, self._ledger = host, machine, Ledger.of(stack, machine.name)
        self._path = stack.private("disks", f"{machine.name}.json")

    def note_stopped(self, keys: set[str]) -> None:
        if stamp := self._host.vm(self._machine).disk_stamp():
            self._save(self._load().model_copy(update={"stopped": _Contents(stamp=stamp, keys=keys)}))

    def keys_when_stopped(self) -> set[str] | None:
        """Return None unless the guest has stayed off since they were noted."""
        stopped = self._load().stopped
        return stopped.keys if stopped and stopped.stamp == self._host.vm(self._machine).disk_stamp() else None

    def is_held(self, keys: set[str] | None) -> bool:
        return keys is not None and self._ledger.among(keys) == keys

    def note_snapshot(self, name: str, keys: set[str]) -> None:
        records, taken = self._load(), self._host.vm(self._machine).snapshots.times()
        records.snapshots[name] = _Contents(stamp=_stamp(taken[name]), keys=keys)
        records.snapshots = {name: contents for name, contents in records.snapshots.items() if name in taken}
        self._save(records)

    def snapshots_with_work(self) -> list[str]:
        """Return those that the user named, less those whose work is all known to be here."""
        known = {(name, each.stamp): each.keys for name, each in self._load().snapshots.items()}
        taken = self._host.vm(self._machine).snapshots.times().items()
        named = [(name, _stamp(time)) for name, time in taken if kind_of(name) == "named"]
        return [name for name, stamp in named if not self.is_held(known.get((name, stamp)))]

    def _load(self) -> _Records:
        try:
            return _Records.model_validate_json(formats.read(self._path))
        except (FileNotFoundError, ValidationError):
            return _Records()  # The guest is then asked, and its snapshots are named.

    def _save(self, records: _Records) -> None:
        files.write(self._path, records.model_dump_json())


def _stamp(taken: datetime) -> str:
    return str(int(taken.timestamp()))
