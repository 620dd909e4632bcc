"""Lets `agentvm exec` reuse an open connection without reading the stack again, which takes longer than most commands.

A shortcut records where an `exec` led, and the files and processes that decided it. It holds only while all of those
are unchanged and the connection is open. It runs nothing of the project's. This module is quick to import.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from agentvm import files, pidfile
from agentvm.errors import AgentvmError
from agentvm.guest.ssh import sockets, terminal
from agentvm.guest.ssh.client import Client, is_on_terminal

_VARIABLES = ("AGENTVM_PROJECT", "AGENTVM_STACK", "HOME", "XDG_STATE_HOME")  # These choose the project and its stack.
_CLOCK_STEP = 2 * 10**9  # Nanoseconds. A file system may round the time of a change down by this much.


class Destination(NamedTuple):
    stack: str
    client: Client
    directory: str | None  # The working directory's path in the guest, if it is mounted there.

    def attach(self, command: Sequence[str], forwards: Sequence[str] = ()) -> int | None:
        """Run a command on the user's terminal. Return its exit status, or None if the connection was lost."""
        command = terminal.with_terminfo(command) if is_on_terminal() else command
        if self.directory:
            command = ["bash", "-c", 'cd -- "$0" && exec -- "$@"', self.directory, *command]
        return self.client.attach(command, forwards=forwards)


class Shortcut:
    """The shortcut for a command line's words before `--`, in this directory. Make it before reading the stack."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._began = time.time_ns()
        self._words = list(takewhile(lambda word: word != "--", arguments))

    def find(self) -> Destination | None:
        with suppress(AgentvmError, OSError, ValueError, LookupError):
            record = json.loads(self._file().read_bytes())
            client = Client(Path(record["config"]), record["alias"], Path(record["socket"]))
            is_current = _change_times(map(Path, record["changed"])) == record["changed"]
            if is_current and all(pidfile.read(Path(each)) for each in record["pid_files"]) and client.control("check"):
                return Destination(record["stack"], client, record["directory"])
        return None

    def save(self, destination: Destination, sources: Iterable[Path], pid_files: Sequence[Path]) -> None:
        """Record the destination, unless one of its `sources` may have changed after it was read."""
        client = destination.client
        record: dict[str, object] = {**client._asdict(), "stack": destination.stack, "pid_files": pid_files}
        record["directory"] = destination.directory
        with suppress(OSError):  # The command itself needs neither these paths nor room on the disk.
            changed = _change_times([Path(__file__), *sources])
            if all(not moment or moment < self._began - _CLOCK_STEP for moment in changed.values()):
                record["changed"] = changed | _change_times([client.socket])
                files.write(self._file(), json.dumps(record, default=str), 0o600)

    def _file(self) -> Path:
        request = repr([__file__, Path.cwd(), self._words, *map(os.environ.get, _VARIABLES)])
        return sockets.directory() / f"{hashlib.sha256(request.encode()).hexdigest()[:20]}.shortcut"


def _change_times(paths: Iterable[Path]) -> dict[str, int | None]:
    return {str(path): path.stat().st_ctime_ns if path.exists() else None for path in paths}
