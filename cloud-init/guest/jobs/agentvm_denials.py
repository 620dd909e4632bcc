"""Follows the guard's audit log for the calls of one job that were denied, since some agents do not report them."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_KEPT = ("tool", "tool_use_id", "input", "reason")
_PATIENCE = 60


class Denials(contextlib.ExitStack):
    def __init__(self, root: Path, uid: int) -> None:
        """Only what this user's guard logs from now on is reported."""
        super().__init__()
        self._path, self._uid = root / "var/log/agentvm/tools.jsonl", uid
        self._socket = root / "run/agentvm-audit.sock"
        self._log: IO[bytes] | None = None
        self._reopen()
        if self._log:
            self._log.seek(0, os.SEEK_END)

    def new(self) -> Iterator[bytes]:
        """Yield an event for each call that was denied since the last time."""
        # A rotated file is read to its end only after the rotation is seen, so that no line is missed.
        while True:
            log = self._log
            is_rotated = self._reopen()
            yield from self._read(log) if log else ()
            if not is_rotated:
                return
            if log:
                log.close()

    def last(self) -> Iterator[bytes]:
        """Wait for the log to catch up, and yield the rest. Its server takes one connection at a time, in order."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE)
            connection.connect(str(self._socket))
            connection.sendall(b"\n")
            connection.recv(1)
        return self.new()

    def _reopen(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if not (self._log and os.path.samestat(os.fstat(self._log.fileno()), self._path.stat())):
                self._log = self.enter_context(self._path.open("rb"))
                return True
        return False

    def _read(self, log: IO[bytes]) -> Iterator[bytes]:
        while (line := log.readline()).endswith(b"\n"):
            with contextlib.suppress(ValueError, RecursionError):
                entry = json.loads(line) if b'"deny"' in line else {}
                if (entry.get("decision"), entry.get("uid")) == ("deny", self._uid):
                    event = {"type": "agentvm_denied", **{key: entry.get(key) for key in _KEPT}}
                    yield json.dumps(event).encode() + b"\n"
        log.seek(-len(line), os.SEEK_CUR)  # The rest of it has yet to be written.
