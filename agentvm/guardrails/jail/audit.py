"""Takes the guard's records from the jail, and appends them to a log that the jail cannot see."""

import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm.guard import collector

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
            if room <= 0 or not (record := collector.receive(caller, _PATIENCE_SECONDS)):
                continue
            room -= _append(log, record, project)
            if room <= 0:
                _append(log, {"event": "overflow", "reason": "this jail's further records are dropped"}, project)


def _append(log: Path, record: dict[str, object], project: Path) -> int:
    """Anything in the jail can send a record, so which jail it came from is ours to say."""
    try:
        return collector.keep(record | {"jail": str(project)}, log, 0o600)
    except OSError as error:
        print(f"warning: {log}: {error.strerror}; a tool call was not recorded", file=sys.stderr)
        return 0
