"""A guest's end of the audit socket. systemd starts it as root, so the agent can add to the log and do no more."""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path

from agentvm.guard import audit

_PATIENCE = 10


def collect(connection: socket.socket, log: Path) -> None:
    """Anything in the guest can call, so only a JSON object is kept, written afresh and with our own time on it."""
    deadline, line = time.monotonic() + _PATIENCE, b""
    with connection, suppress(TimeoutError, ConnectionError, ValueError, RecursionError):
        while not line.endswith(b"\n") and len(line) < audit.LONGEST_LINE:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (chunk := connection.recv(audit.LONGEST_LINE - len(line))):
                break
            line += chunk
        if isinstance(entry := json.loads(line), dict):
            audit.append(log, json.dumps(entry | {"time": audit.now()}).encode() + b"\n", 0o644)


if __name__ == "__main__":
    listener = socket.socket(fileno=0)
    listener.setblocking(True)
    while True:
        collect(listener.accept()[0], audit.GUEST_LOG)
