"""A warm `base`: one more snapshot, with the memory, of the guest as it is just after starting from `base`.

It is only ever a shortcut. Where it does not fit the machine, or QEMU will not load it, `base` boots as usual.
"""

import json
from pathlib import Path

from agentvm import files, formats
from agentvm.errors import FailedError
from agentvm.hosts.local import monitor, qemu

SNAPSHOT = "base.warm"  # No snapshot of the user's can have a dot.


class WarmBase:
    def __init__(self, directory: Path) -> None:
        self._monitor = directory / qemu.MONITOR
        self._record = directory / "warm.json"
        self._wanted = directory / "warm-start"

    def keep(self, hardware: list[str], stamp: str) -> None:
        """Of the running guest, in place of any that differs."""
        if (record := {"version": 1, "hardware": hardware, "stamp": stamp}) == self._kept():
            return
        self.forget()
        if why := monitor.save_memory(self._monitor, SNAPSHOT):
            raise FailedError(f"the guest's memory cannot be saved: {why}", "make room, or remove `warm`")
        files.write(self._record, json.dumps(record))

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)

    def note_revert(self, *, to_base: bool) -> None:
        if to_base:
            self._wanted.touch()
        else:
            self._wanted.unlink(missing_ok=True)

    def claim(self, hardware: list[str]) -> bool:
        """Whether this start is to be a warm one. Only the first after a revert can be, as loading reverts the disk."""
        return files.take_mark(self._wanted) and self._kept().get("hardware") == hardware

    def _kept(self) -> dict[str, object]:
        try:
            return dict(json.loads(formats.read(self._record)))
        except (FileNotFoundError, ValueError):  # Without a whole record, `base` boots as usual.
            return {}
