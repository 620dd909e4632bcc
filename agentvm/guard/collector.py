"""The far end of the audit socket, where the agent can add to the log and do no more.

In a guest systemd runs this as root. For a jail, the jail's parent process calls it.
"""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm.guard import audit

_PATIENCE = 10


def receive(connection: socket.socket, patience: float = _PATIENCE) -> dict[str, Any]:
    """Anything can call, so this is empty unless the first line comes in time, is short, and is a JSON object."""
    deadline, sent = time.monotonic() + patience, b""
    with suppress(OSError, ValueError, RecursionError):
        while b"\n" not in sent and len(sent) < audit.LONGEST_LINE:
            connection.settimeout(max(deadline - time.monotonic(), 0))
            if not (chunk := connection.recv(audit.LONGEST_LINE - len(sent))):
                break
            sent += chunk
        if isinstance(record := json.loads(sent.partition(b"\n")[0]), dict):
            return record
    return {}


def keep(record: dict[str, Any], log: Path, mode: int) -> int:
    """It is written afresh, in ASCII and with our own time on it. Returns how many bytes that took."""
    try:
        line = json.dumps(record | {"time": audit.now()}, allow_nan=False).encode() + b"\n"
    except (ValueError, RecursionError):
        return 0
    audit.append(log, line, mode)
    return len(line)


def collect(connection: socket.socket, log: Path) -> None:
    with connection:
        if record := receive(connection):
            keep(record, log, 0o644)


if __name__ == "__main__":
    listener = socket.socket(fileno=0)
    listener.setblocking(True)
    while True:
        collect(listener.accept()[0], audit.GUEST_LOG)
