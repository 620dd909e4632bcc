"""A VM that runs and cannot work: left frozen by a command that was killed, paused by a full disk, or half booted."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentvm import progress
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import monitor, qemu
from agentvm.hosts.local.agent import Agent
from agentvm.text import escaped
from agentvm.waiting import eventually

PAUSED = "io-error"  # QEMU holds back the write that failed, so nothing is lost.

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
_COMPLAINT = re.compile(rb"(?:\[FAILED\]|\[DEPEND\]|\[ TIME \]) *([^\r\n]+)|(Kernel panic[^\r\n]*)")
_CONSOLE_TAIL = 1 << 16


class Stalls:
    def __init__(self, directory: Path, name: str, agent: Agent) -> None:
        self._directory, self._name, self._agent = directory, name, agent
        self._monitor = directory / qemu.MONITOR
        self._frozen = directory / "frozen"

    @contextmanager
    def freezing(self) -> Iterator[bool]:
        with _marked(self._frozen), self._agent.freezing() as frozen:
            yield frozen

    def thaw(self) -> None:
        with _abandoned(self._frozen) as found, suppress(UnreachableError):
            if found:
                self._agent.ask("guest-fsfreeze-thaw")
                progress.say(f"Thawed {self._name}, which an interrupted snapshot may have left frozen.")

    def forget(self) -> None:
        self._frozen.unlink(missing_ok=True)

    def resume(self) -> bool:
        if not self._is_paused():
            return False
        monitor.ask(self._monitor, "cont")
        eventually(self._is_paused, timeout=1, interval=0.2)  # It tries the write again at once.
        self.refuse_paused()
        progress.say(f"Resumed {self._name}, which a full disk had paused.")
        return True

    def refuse_paused(self) -> None:
        if self._is_paused():
            free = shutil.disk_usage(self._directory).free >> 20
            raise FailedError(
                f"{self._name} is paused, as its disk cannot be written: {self._directory} has {free} MiB free",
                "make room, and run the command again",
            )

    def console_hint(self) -> str:
        """With the last things that failed, in the guest's own words."""
        console, said = self._directory / qemu.CONSOLE, b""
        with suppress(FileNotFoundError), console.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _CONSOLE_TAIL, 0))
            said = _COLOUR.sub(b"", file.read(_CONSOLE_TAIL))
        complaints = list(dict.fromkeys(escaped(b"".join(found), 120) for found in _COMPLAINT.findall(said)))
        return f"see {console}" + (f", which says: {' '.join(complaints[-3:])}" if complaints else "")

    def _is_paused(self) -> bool:
        try:
            return bool(monitor.ask(self._monitor, "query-status")["status"] == PAUSED)
        except UnreachableError:
            return False


@contextmanager
def _marked(path: Path) -> Iterator[None]:
    """A mark is locked for as long as somebody lives who will undo what it stands for."""
    with path.open("w") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _abandoned(path: Path) -> Iterator[bool]:
    """Whether there is such a mark with nobody behind it. It is then the caller's, and goes afterwards."""
    with ExitStack() as held:
        try:
            fcntl.flock(held.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (FileNotFoundError, BlockingIOError):
            found = False
        else:
            found = True
        yield found
        if found:
            path.unlink(missing_ok=True)
