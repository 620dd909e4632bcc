"""A long-lived process of ours, known by more than its id: ids are used again, and after a restart soon."""

import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path

from agentvm import pidfile, process
from agentvm.errors import FailedError
from agentvm.text import tail
from agentvm.waiting import eventually

_GATE = Path(__file__).with_name("gate.sh")


class Daemon:
    def __init__(self, directory: Path, name: str) -> None:
        self._record = directory / f"{name}.pid"
        self._log = directory / f"{name}.log"

    @property
    def pid(self) -> int | None:
        """None unless the very process that we started still runs."""
        if not (pid := pidfile.read(self._record)) and pidfile.is_cut(self._record):
            self._refuse_unrecorded()
        return pid

    def start(self, command: process.Command, pass_fds: Sequence[int] = ()) -> None:
        """The command runs only once it is on record, or nothing could find it to stop it."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        theirs, ours = os.pipe()
        with os.fdopen(theirs, "rb"), os.fdopen(ours, "wb") as gate:
            pid = process.detach(["bash", _GATE, str(theirs), *command], log=self._log, pass_fds=[theirs, *pass_fds])
            pidfile.write(self._record, pid)
            gate.write(b"\n")

    def _refuse_unrecorded(self) -> None:
        """An uplink that was taken for stopped would stay open. A QEMU is put back on record by its machine."""
        directory = self._record.parent.resolve()
        recorded = set(map(pidfile.read, directory.glob("*.pid")))
        pids = [str(pid) for pid, place in pidfile.working_directories() if place == directory and pid not in recorded]
        if pids and self._record.stem != "qemu":
            raise FailedError(
                f"{self._record} is damaged, and may be of a process that still runs",
                f"see that `ps -p {','.join(pids)}` shows agentvm's; end that, and run `agentvm up`",
            )

    def last_words(self) -> str:
        return tail(self._log.read_bytes(), 5)

    def stop(self) -> None:
        pid = self.pid
        for blow in (signal.SIGTERM, signal.SIGKILL):
            if pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, blow)
            if eventually(lambda: not self.pid, timeout=15):
                self._record.unlink(missing_ok=True)
                return
        raise FailedError(f"process {pid} does not end", "look at what it waits for, and try again")
