"""A background process that outlives the command that started it, and is tracked by a pid file."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agentvm import pidfile, process
from agentvm.errors import FailedError
from agentvm.text import tail
from agentvm.waiting import eventually

_GATE = Path(__file__).with_name("gate.sh")


class Daemon:
    def __init__(self, directory: Path, name: str) -> None:
        self.pid_file = directory / f"{name}.pid"
        self._log = directory / f"{name}.log"

    @property
    def pid(self) -> int | None:
        """The process id, or None if the process that was started has ended."""
        if not (pid := pidfile.read(self.pid_file)) and pidfile.is_truncated(self.pid_file):
            self._require_no_untracked_process()
        return pid

    def start(
        self, command: process.Command, pass_fds: Sequence[int] = (), env: Mapping[str, str] | None = None
    ) -> None:
        """Start the command. gate.sh delays it until its pid file is written, so `stop` can always find the process."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        read_end, write_end = os.pipe()
        with os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb") as gate:
            gated: process.Command = ["bash", _GATE, str(read_end), *command]
            pid = process.detach(gated, log=self._log, pass_fds=[read_end, *pass_fds], env=env)
            pidfile.write(self.pid_file, pid)
            gate.write(b"\n")

    def _require_no_untracked_process(self) -> None:
        """Raise if a process runs in this directory with no pid file. It could be the uplink, keeping guests online.

        QEMU is exempt, because `QemuProcess.recover_pid_file` can find its process again.
        """
        directory = self.pid_file.parent.resolve()
        recorded = set(map(pidfile.read, directory.glob("*.pid")))
        pids = [str(pid) for pid, cwd in pidfile.working_directories() if cwd == directory and pid not in recorded]
        if pids and self.pid_file.stem != "qemu":
            raise FailedError(
                f"{self.pid_file} is damaged, and its process may still be running",
                f"if `ps -p {','.join(pids)}` shows a process of agentvm's, kill it; then run `agentvm up`",
            )

    def log_tail(self) -> str:
        return tail(self._log.read_bytes(), 5)

    def stop(self) -> None:
        pid = self.pid
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            if pid:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
            if eventually(lambda: not self.pid, timeout=15):
                self.pid_file.unlink(missing_ok=True)
                return
        raise FailedError(f"process {pid} survives SIGKILL", "run the command again, or restart the computer")
