"""A snapshot of a guest's disk and memory, taken just after it boots from `base`. It lets a rollback skip the boot.

The snapshot is optional: if the hardware has changed or QEMU cannot load it, the guest boots from `base` as usual.
"""

import json
from pathlib import Path

from agentvm import files, formats
from agentvm.errors import FailedError
from agentvm.hosts.local import monitor
from agentvm.text import tail

SNAPSHOT = "base.warm"  # The user's snapshots cannot have a dot in their name, so this one never collides.


class WarmBase:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._record = directory / "warm.json"
        self.next_start_flag = directory / "warm-start"  # Created by a revert to `base`, deleted at the next start.

    def keep(self, hardware: list[str], stamp: str) -> bool:
        """Save the guest's memory, unless saved with this hardware and `stamp` of its settings. Return if it did."""
        if (record := {"version": 1, "hardware": hardware, "stamp": stamp}) == self._read_record():
            return False
        self.forget()
        save = {"command-line": f"savevm {SNAPSHOT}"}
        if why := tail(monitor.execute(self._directory, "human-monitor-command", save)):
            raise FailedError(f"the guest's memory cannot be saved: {why}", "free some disk space, or unset `warm`")
        files.write(self._record, json.dumps(record))
        return True

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)

    def take_warm_start(self, hardware: list[str]) -> bool:
        """Return whether to load the saved memory. Loading resets the disk, so it is done only once after a revert."""
        return files.delete_if_exists(self.next_start_flag) and self._read_record().get("hardware") == hardware

    def _read_record(self) -> dict[str, object]:
        try:
            return dict(json.loads(formats.read(self._record)))
        except (FileNotFoundError, ValueError):  # With no readable record, the guest boots normally.
            return {}
