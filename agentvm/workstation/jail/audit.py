"""Takes the guard's records from the jail, and appends them to a log that the jail cannot see."""

import json
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentvm.guard.audit import LONGEST_LINE, append, now
from agentvm.workstation.jail import hostile

MOST_BYTES = 64 << 20  # For one run: less than the log keeps, so that a flood cannot push the run's own records out.

_PATIENCE_SECONDS = 2


@contextmanager
def listening(log: Path, project: Path) -> Iterator[Path]:
    """Yield the socket to mount in the jail."""
    log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    log.touch(mode=0o600)
    # Not in TMPDIR, which may be in the project, or too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="agentvm-jail-", dir="/tmp") as directory:
        path = Path(directory, "audit.sock")
        with socket.create_server(str(path), family=socket.AF_UNIX, backlog=128) as server:
            thread = threading.Thread(target=_serve, args=(server, log, project))
            thread.start()
            try:
                yield path
            finally:
                server.shutdown(socket.SHUT_RDWR)  # Callers that are already waiting are still accepted.
                thread.join()


def _serve(server: socket.socket, log: Path, project: Path) -> None:
    room = MOST_BYTES
    while True:
        try:
            caller, _ = server.accept()
        except OSError:
            return
        with caller:
            if room <= 0 or not (record := hostile.parse_object(_receive(caller))):
                continue
            room -= _append(log, record, project)
            if room <= 0:
                _append(log, {"event": "overflow", "reason": "this jail's further records are dropped"}, project)


def _receive(caller: socket.socket) -> bytes:
    line, deadline = b"", time.monotonic() + _PATIENCE_SECONDS
    with suppress(OSError):
        while b"\n" not in line and len(line) <= LONGEST_LINE and (left := deadline - time.monotonic()) > 0:
            caller.settimeout(left)
            if not (chunk := caller.recv(LONGEST_LINE)):
                break
            line += chunk
    return line.partition(b"\n")[0] if len(line) <= LONGEST_LINE + 1 else b""


def _append(log: Path, record: dict[str, object], project: Path) -> int:
    """Anything in the jail can send a record, so where and when are ours to say. Encoding it anew makes it ASCII."""
    stamp = {"jail": str(project), "time": now()}
    try:
        line = json.dumps(record | stamp, allow_nan=False).encode() + b"\n"
        append(log, line)
        return len(line)
    except (ValueError, RecursionError):
        return 0
    except OSError as error:
        print(f"warning: {log}: {error.strerror}; a tool call was not recorded", file=sys.stderr)
        return 0
