"""The guest agent, behind QEMU's socket. The guest writes its replies, so each has a size and a time to keep to."""

import base64
import json
import secrets
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import monitor
from agentvm.hosts.vm import LONGEST_AGENT_REPLY
from agentvm.text import tail

TIMEOUT = 20.0
FREEZE_TIMEOUT = 120.0  # It first writes out all that the guest has cached.

_RESET = b"\xff"  # Never in JSON. It clears the agent's parser, and comes before its reply to a sync.
_THAW_ATTEMPTS = 3


class _RefusedError(UnreachableError):
    """The agent answered, and said no."""


class Agent:
    def __init__(self, path: Path, guest: str) -> None:
        self._path = path
        self._guest = guest

    def run(self, program: str, stdin: str) -> object:
        encoded = base64.b64encode(stdin.encode()).decode()
        return self.ask("guest-exec", {"path": program, "input-data": encoded, "capture-output": True})

    def outcome(self, pid: int) -> object:
        if not isinstance(reply := self.ask("guest-exec-status", {"pid": pid}), dict):
            return reply
        try:
            outputs = {key: base64.b64decode(reply.get(key, "")) for key in ("out-data", "err-data")}
        except (ValueError, TypeError):
            raise self._failure("guest-exec-status", "its reply cannot be read") from None
        return reply | {key: output.decode(errors="replace") for key, output in outputs.items()}

    def ask(self, command: str, arguments: dict[str, Any] | None = None, *, timeout: float | None = None) -> object:
        deadline = time.monotonic() + (timeout or TIMEOUT)
        # The channel outlives its callers, so an earlier one's replies may still be in it.
        mark = secrets.randbelow(1 << 31)
        try:
            with socket.socket(socket.AF_UNIX) as line, monitor.short(self._path) as path:
                line.settimeout(TIMEOUT)
                line.connect(path)
                line.sendall(_RESET + _request("guest-sync-delimited", {"id": mark}) + _request(command, arguments))
                replies = _replies(line, deadline)
                while next(replies) != {"return": mark}:
                    pass
                reply = next(replies)
        except OSError as error:
            raise self._failure(command, str(error)) from None
        if "error" in reply:
            raise _RefusedError(*self._failure(command, str(reply["error"])).args)
        if "return" not in reply:
            raise self._failure(command, "its reply cannot be read")
        return reply["return"]

    @contextmanager
    def freezing(self) -> Iterator[bool]:
        """Yields whether the file system is frozen. Whatever came of asking, it is thawed afterwards."""
        if not self._obeys("guest-ping"):
            yield False
            return
        # These would end the program with no `finally`.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
        frozen = None
        try:
            yield bool(frozen := self._obeys("guest-fsfreeze-freeze", FREEZE_TIMEOUT))
        finally:
            thawed = any(self._obeys("guest-fsfreeze-thaw") for _ in range(_THAW_ATTEMPTS))
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            # An agent that has freezing switched off refuses both.
            if not thawed and frozen is not False:
                raise FailedError(
                    f"{self._guest}'s guest agent does not confirm the thaw, so its file system may still be frozen",
                    f"if it hangs, run `agentvm stop {self._guest}` and `agentvm start {self._guest}`",
                )

    def _obeys(self, command: str, timeout: float | None = None) -> bool | None:
        """None where it does not say."""
        try:
            self.ask(command, timeout=timeout)
        except UnreachableError as error:
            return False if isinstance(error, _RefusedError) else None
        return True

    def _failure(self, command: str, why: str) -> UnreachableError:
        return UnreachableError(
            f"{self._guest}'s guest agent failed at {command}: {tail(why)}", f"see the logs in {self._path.parent}"
        )


def _request(command: str, arguments: dict[str, Any] | None) -> bytes:
    return json.dumps({"execute": command, "arguments": arguments or {}}).encode() + b"\n"


def _replies(line: socket.socket, deadline: float) -> Iterator[dict[str, object]]:
    """One for each line, and empty for a line that is no JSON object."""
    pending = bytearray()
    while (left := deadline - time.monotonic()) > 0:
        line.settimeout(left)
        if not (chunk := line.recv(1 << 16)):
            raise ConnectionError("the guest has gone off")
        pending += chunk
        if len(pending) > LONGEST_AGENT_REPLY:
            raise ConnectionError(f"its reply is over {LONGEST_AGENT_REPLY} bytes")
        if b"\n" in chunk:
            *whole, pending = pending.split(b"\n")
            yield from map(_parsed, whole)
    raise TimeoutError("timed out")


def _parsed(text: bytearray) -> dict[str, object]:
    try:
        reply = json.loads(text.rpartition(_RESET)[2])
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) else {}
