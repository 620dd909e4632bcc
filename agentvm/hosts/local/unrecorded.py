"""A QEMU of ours that is on no record. The kernel is asked for one before a machine is said to be off or absent."""

import os
from contextlib import suppress
from pathlib import Path

from agentvm import pidfile
from agentvm.errors import FailedError
from agentvm.hosts.local import qemu


def recover(directory: Path, former: Path) -> None:
    """Put the machine's QEMU back on record, or refuse if it runs on files that were deleted.

    `former` is where the machine's directory was when the project itself held its state.
    """
    if pidfile.read(record := directory / "qemu.pid"):
        return
    real = os.path.realpath(directory)
    for pid, place in pidfile.working_directories():
        if str(place) not in (real, f"{real} (deleted)", f"{former} (deleted)") or not _is_machine(pid, directory.name):
            continue
        if str(place) != real:
            raise FailedError(
                f"{directory.name} still runs, as process {pid}, but its files in {place.parent} were deleted",
                f"copy its disk out of /proc/{pid}/fd if you want it; then run `kill {pid}`, and `agentvm up`",
            )
        pidfile.write(record, pid)


def _is_machine(pid: int, name: str) -> bool:
    with suppress(OSError):
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        return words[0] == qemu.PROGRAM and name in words and any(qemu.MONITOR in word for word in words)
    return False
