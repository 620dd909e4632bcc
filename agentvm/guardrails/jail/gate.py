"""Holds back the command of a new jail or container until agentvm has finished setting it up. See gate.sh."""

import os
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Self

SCRIPT = Path("/run/agentvm-gate.sh")
COMMAND = ["/bin/sh", str(SCRIPT)]
DESCRIPTOR = 3

_CREDENTIALS = struct.Struct("iII")


def script() -> bytes:
    return Path(__file__).with_name("gate.sh").read_bytes()


class Gate:
    """Make it before any other descriptor that the child gets, so that none of those has the number DESCRIPTOR."""

    def __enter__(self) -> Self:
        self._ours, self._theirs = socket.socketpair()
        self._ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.close()
        self._theirs.close()

    def hand_over(self) -> None:
        """Put the child's end at DESCRIPTOR. Call this in the child, before it runs its program."""
        os.dup2(self._theirs.fileno(), DESCRIPTOR)

    def wait(self) -> int | None:
        """Return the id of the process that waits at the gate, as the kernel reports it, or None if none arrived."""
        self._theirs.close()
        data, messages, _, _ = self._ours.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
        return _CREDENTIALS.unpack(messages[0][2])[0] if data else None

    def open(self) -> None:
        with suppress(ConnectionError):  # A signal may have ended it meanwhile.
            self._ours.sendall(b"\n")
