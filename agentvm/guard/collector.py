"""The server behind the audit socket, which lets the agent append to the audit log but not change it.

In a guest, systemd runs this module as root. For a jail, `agentvm jail` calls these functions from outside the jail.
"""

import json
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm.guard import audit


def receive_record(connection: socket.socket, timeout: float = 10) -> dict[str, Any]:
    """Read one JSON object from an untrusted client. Return {} if the line is late, too long or not an object."""
    deadline, received = time.monotonic() + timeout, b""
    with suppress(OSError, ValueError, RecursionError):
        while b"\n" not in received and len(received) < audit.MAX_LINE_BYTES:
            connection.settimeout(max(deadline - time.monotonic(), 0))
            if not (chunk := connection.recv(audit.MAX_LINE_BYTES - len(received))):
                break
            received += chunk
        if isinstance(record := json.loads(received.partition(b"\n")[0]), dict):
            return record
    return {}


def append_record(record: dict[str, Any], log: Path, mode: int) -> int:
    """Append the record to the log as ASCII JSON, stamped with the current time. Return the number of bytes written."""
    try:
        line = json.dumps(record | {"time": audit.timestamp()}, allow_nan=False).encode() + b"\n"
    except (ValueError, RecursionError):
        return 0
    audit.append(log, line, mode)
    return len(line)


def handle_connection(connection: socket.socket, log: Path) -> None:
    with connection:
        if record := receive_record(connection):
            # Each job has a user id of its own, by which the job runner finds its calls.
            _, uid, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            append_record(record | {"uid": uid}, log, 0o644)


if __name__ == "__main__":
    listener = socket.socket(fileno=0)
    listener.setblocking(True)
    while True:
        handle_connection(listener.accept()[0], audit.GUEST_LOG)
