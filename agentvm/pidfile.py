"""Records of long-lived processes. Each has more than an id, since ids are used again, and after a restart soon."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentvm import files


def write(record: Path, pid: int) -> None:
    files.write(record, f"{pid} {_birth(pid)}")


def read(record: Path) -> int | None:
    """Return the process's id, or None unless the very process that was recorded still runs."""
    try:
        pid, _, birth = record.read_text(errors="replace").partition(" ")
    except FileNotFoundError:
        return None
    return int(pid) if pid.isdecimal() and _birth(int(pid)) == birth else None


def is_cut(record: Path) -> bool:
    try:
        return len(record.read_bytes().split()) < 3
    except FileNotFoundError:
        return False


def working_directories() -> Iterator[tuple[int, Path]]:
    """Yield those of the user's processes. The name of one that was deleted ends in " (deleted)"."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            yield int(entry.name), (entry / "cwd").readlink()


def _birth(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, started = fields[0], int(fields[17]), fields[19]
    # A leader is a zombie while its other threads wind up, and until then they hold its files.
    if state in "ZX" and threads <= 1:
        return None
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {started}"
