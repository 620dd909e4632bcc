"""Keeps protected paths read-only while the jail runs.

When a file is replaced from outside, as git does whenever it writes .git/config, Linux drops the mount on it.
"""

import os
import re
import select
import sys
from contextlib import suppress
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.guardrails.jail.plan import Jail
from agentvm.text import tail

# The last mount to be made, so the sign that bubblewrap has finished.
READY = Path(f"/run/agentvm-jail/{os.getpid()}")

_REMOUNT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("remount.py"))]
_TRIES = 5  # A file may be replaced again while it is being mounted.


class Watch:
    def __init__(self, jail: Jail, pid: int) -> None:
        self._jail, self._pid = jail, pid
        self._table = Path(f"/proc/{pid}/mountinfo")

    def keep(self, seconds: float) -> None:
        """Mend what is amiss, then wait for the jail's mounts to change."""
        try:
            table = self._table.open("rb")
        except OSError:
            return  # It has ended.
        with table:
            self._mend()
            select.select([], [], [table], seconds)

    def _mend(self) -> None:
        view, said = self._jail.view, b""
        for _ in range(_TRIES):
            if not (lost := self._lost()):
                return
            if hidden := [path for path in lost if view.mounts[path].kind == "sealed"]:
                raise _ended(hidden[0], "it can no longer be hidden")
            self._jail.lease.hold({path: view.protected[path] for path in lost})
            said = process.run([*_REMOUNT, str(self._pid), *lost], check=False, timeout=30, own_session=True).stderr
        if lost := self._lost():
            raise _ended(lost[0], f"it could not be made read-only again: {tail(said)}")

    def _lost(self) -> list[Path]:
        points: set[Path] = set()
        with suppress(OSError):
            points = {_unescaped(line.split(b" ")[4]) for line in self._table.read_bytes().splitlines()}
        if READY not in points:
            return []
        return [path for path in self._jail.view.protected if path not in points and path.parent.is_dir()]


def _unescaped(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)))


def _ended(path: Path, why: str) -> FailedError:
    return FailedError(
        f"the jail was ended, since {path} was replaced and {why}", "look at it, then `agentvm jail -- --continue`"
    )
