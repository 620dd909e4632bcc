"""A head start: a guest's disk and memory at the end of its first boot, before anything was delivered to it.

It outlives the VM, so that a rebuilt one resumes there. Where it does not fit, or QEMU will not load it, that boots.
"""

import json
import shutil
from pathlib import Path

from agentvm import files, formats
from agentvm.hosts.local import qemu, seal

SNAPSHOT = "first.boot"  # No snapshot of the user's can have a dot.

_RECORD = "head-start.json"


class HeadStart:
    def __init__(self, vm: Path, kept: Path) -> None:
        self._disk, self._kept = vm / qemu.DISK, kept
        self._untouched, self._taken = vm / "untouched", vm / "resumed"

    def allow(self) -> None:
        """For a VM that is about to boot for the first time."""
        self._untouched.touch()

    def forgo(self) -> bool:
        """Before the VM is given anything, which no successor may inherit. Whether one could be kept until now."""
        return files.take_mark(self._untouched)

    def keep(self, make_up: list[str]) -> None:
        """Of a paused VM, whose disk has `SNAPSHOT`."""
        with files.new_directory(self._kept) as draft:
            shutil.copyfile(self._disk, draft / qemu.DISK)
            (draft / _RECORD).write_text(json.dumps({"version": formats.VERSION, "make_up": make_up}))
            seal.write(draft)

    def take(self, make_up: list[str]) -> bool:
        """Whether a VM that has never run now has the kept disk for its own."""
        if seal.damaged(self._kept) or self._make_up() != make_up:
            return False
        self._taken.touch()
        draft = self._disk.with_suffix(".partial")
        try:
            shutil.copyfile(self._kept / qemu.DISK, draft).replace(self._disk)
        finally:
            draft.unlink(missing_ok=True)
        return True

    @property
    def was_taken(self) -> bool:
        return self._taken.exists()

    def drop(self) -> None:
        files.remove(self._kept)

    def _make_up(self) -> object:
        try:
            return json.loads(formats.read(self._kept / _RECORD))["make_up"]
        except ValueError:  # It then fits no machine.
            return None
