"""A client for QEMU's guest agent. Its replies are untrusted, so their size and waiting time are limited."""

import base64
import fcntl
import json
import secrets
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentvm import progress
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import monitor
from agentvm.hosts.vm import LONGEST_AGENT_REPLY
from agentvm.text import tail

TIMEOUT = 20.0
FREEZE_TIMEOUT = 120.0  # A freeze first writes all of the guest's cached data to disk.

_RESET = b"\xff"  # This byte is never in JSON. It resets the agent's parser, and starts the reply to guest-sync.
_THAW_ATTEMPTS = 3


class _RefusedError(UnreachableError):
    """The guest agent replied with an error."""


class Agent:
    def __init__(self, path: Path, guest: str) -> None:
        self._path = path
        self._guest = guest
        # agentvm locks this file while the guest is frozen. If it exists unlocked, agentvm was killed before thawing.
        self.freeze_flag = path.with_name("frozen")

    def run(self, program: str, stdin: str) -> object:
        encoded = base64.b64encode(stdin.encode()).decode()
        return self.execute("guest-exec", {"path": program, "input-data": encoded, "capture-output": True})

    def exec_status(self, pid: int) -> object:
        if not isinstance(reply := self.execute("guest-exec-status", {"pid": pid}), dict):
            return reply
        try:
            outputs = {key: base64.b64decode(reply.get(key, "")) for key in ("out-data", "err-data")}
        except (ValueError, TypeError):
            raise self._failure("guest-exec-status", "its reply cannot be read") from None
        return reply | {key: output.decode(errors="replace") for key, output in outputs.items()}

    def execute(self, command: str, arguments: dict[str, Any] | None = None, *, timeout: float | None = None) -> object:
        deadline = time.monotonic() + (timeout or TIMEOUT)
        # Replies to an earlier client may still be queued. The agent echoes this id, which marks where ours begin.
        sync_id = secrets.randbelow(1 << 31)
        try:
            with socket.socket(socket.AF_UNIX) as channel, monitor.short_path(self._path) as path:
                channel.settimeout(TIMEOUT)
                channel.connect(path)
                channel.sendall(_RESET + _encode("guest-sync-delimited", {"id": sync_id}) + _encode(command, arguments))
                replies = _read_replies(channel, deadline)
                while next(replies) != {"return": sync_id}:
                    pass
                reply = next(replies)
        except OSError as error:
            raise self._failure(command, str(error)) from None
        if "error" in reply:
            raise self._failure(command, str(reply["error"]), _RefusedError)
        if "return" not in reply:
            raise self._failure(command, "its reply cannot be read")
        return reply["return"]

    @contextmanager
    def freezing(self) -> Iterator[bool]:
        """Try to freeze the guest's file system, and yield whether that worked. Always thaw it afterwards."""
        with self.freeze_flag.open("w") as flag:
            fcntl.flock(flag, fcntl.LOCK_EX)
            try:
                yield from self._freeze_and_thaw()
            finally:
                self.freeze_flag.unlink(missing_ok=True)

    def thaw_if_abandoned(self) -> None:
        """Thaw the guest if the command that froze it was killed."""
        with suppress(FileNotFoundError, BlockingIOError), self.freeze_flag.open() as flag:
            fcntl.flock(flag, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._try_command("guest-fsfreeze-thaw"):
                progress.say(f"Thawed {self._guest}, which an interrupted snapshot may have left frozen.")
            self.freeze_flag.unlink(missing_ok=True)

    def _freeze_and_thaw(self) -> Iterator[bool]:
        if not self._try_command("guest-ping"):
            yield False
            return
        # Block these signals until the guest is thawed: they would end the program without running `finally`.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
        frozen = None
        try:
            frozen = self._try_command("guest-fsfreeze-freeze", FREEZE_TIMEOUT)
            yield bool(frozen)
        finally:
            thawed = any(self._try_command("guest-fsfreeze-thaw") for _ in range(_THAW_ATTEMPTS))
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            # If the agent refused the freeze (freezing may be disabled), nothing is frozen, so a failed thaw is fine.
            if not thawed and frozen is not False:
                raise FailedError(
                    f"{self._guest}'s guest agent does not confirm the thaw, so its file system may still be frozen",
                    f"if it hangs, run `agentvm stop {self._guest}` and `agentvm start {self._guest}`",
                )

    def _try_command(self, command: str, timeout: float | None = None) -> bool | None:
        """Send a command. Return True if the agent ran it, False if it refused, and None if it did not reply."""
        try:
            self.execute(command, timeout=timeout)
        except UnreachableError as error:
            return False if isinstance(error, _RefusedError) else None
        return True

    def _failure(self, command: str, why: str, kind: type[UnreachableError] = UnreachableError) -> UnreachableError:
        cause = f"{self._guest}'s guest agent failed at {command}: {tail(why)}"
        return kind(cause, f"see the logs in {self._path.parent}")


def _encode(command: str, arguments: dict[str, Any] | None) -> bytes:
    return json.dumps({"execute": command, "arguments": arguments or {}}).encode() + b"\n"


def _read_replies(channel: socket.socket, deadline: float) -> Iterator[dict[str, object]]:
    """Yield one reply for each line that arrives. A line that is not a JSON object gives an empty reply."""
    pending = bytearray()
    while (left := deadline - time.monotonic()) > 0:
        channel.settimeout(left)
        if not (chunk := channel.recv(1 << 16)):
            raise ConnectionError("the guest was switched off")
        pending += chunk
        if len(pending) > LONGEST_AGENT_REPLY:
            raise ConnectionError(f"its reply is over {LONGEST_AGENT_REPLY} bytes")
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from map(_parse_reply, lines)
    raise TimeoutError("timed out")


def _parse_reply(text: bytearray) -> dict[str, object]:
    try:
        reply = json.loads(text.rpartition(_RESET)[2])
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) else {}
