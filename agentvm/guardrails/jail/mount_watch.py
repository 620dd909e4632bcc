"""Keeps protected paths read-only in a running jail or container.

A file loses its mount when a program outside replaces it, as `git config` does.
"""

import os
import re
import select
import sys
from contextlib import ExitStack
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.guardrails.jail.plan import Jail
from agentvm.text import tail

_REMOUNT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("remount.py"))]
_REMOUNT_ATTEMPTS = 5  # A protected file may be replaced again while it is being remounted read-only.


class MountWatch(ExitStack):
    def __init__(self, jail: Jail, init: int) -> None:
        """Watch the mounts of the jail's first process. Nothing that the jail does later changes what is watched."""
        super().__init__()
        self._jail = jail
        self._init = os.pidfd_open(init)
        self.callback(os.close, self._init)
        self._table = self.enter_context(Path(f"/proc/{init}/mountinfo").open("rb", buffering=0))  # noqa: SIM115
        self._namespace = self.enter_context(Path(f"/proc/{init}/ns/mnt").open("rb")).fileno()  # noqa: SIM115

    def points(self) -> set[Path]:
        self._table.seek(0)
        escaped = [line.split(b" ")[4] for line in self._table.read().splitlines()]
        raw = [re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), each) for each in escaped]
        return {Path(os.fsdecode(each)) for each in raw}

    def wait(self) -> bool:
        """Wait briefly for the mounts to change. Return whether the jail still runs."""
        select.select([self._init], [], [self._table], 0.2)
        return self._is_running()

    def restore(self) -> None:
        jail, stderr = self._jail, b""
        stopped, fix = (
            f"the {jail.layer} was stopped",
            f"check that path, then run `agentvm {jail.layer} -- --continue`",
        )
        for _ in range(_REMOUNT_ATTEMPTS):
            if not (lost := self._lost()):
                return
            if hidden := [path for path in lost if jail.view.mounts[path].kind == "sealed"]:
                raise FailedError(f"{stopped}: {hidden[0]} was replaced, and can no longer be hidden", fix)
            jail.lease.ensure_exist({path: jail.view.protected[path] for path in lost})
            command: process.Command = [*_REMOUNT, str(self._namespace), *lost]
            stderr = process.run(command, check=False, timeout=30, own_session=True, pass_fds=[self._namespace]).stderr
        if lost := self._lost():
            cause = f"{stopped}: {lost[0]} was replaced, and could not be made read-only again: {tail(stderr)}"
            raise FailedError(cause, fix)

    def _is_running(self) -> bool:
        return not select.select([self._init], [], [], 0)[0]

    def _lost(self) -> list[Path]:
        points = self.points()
        if not self._is_running():  # Podman takes the mounts of a container apart once it has ended.
            return []
        return [path for path in self._jail.view.protected if path not in points and path.parent.is_dir()]
