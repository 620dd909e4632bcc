"""Runs commands in an untrusted guest, with a limit on their output. Callers must validate what comes back."""

import io
from collections.abc import Sequence
from typing import IO, Protocol

from agentvm import process
from agentvm.errors import FailedError
from agentvm.text import escaped, tail

_MAX_REPLY_BYTES = 4 << 20


class Transport(Protocol):
    """Runs commands in a guest as one user, in that user's home directory. An open `Ssh` implements this."""

    alias: str

    def bounded(
        self, command: Sequence[str], source: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
    ) -> process.Result: ...


def capture(
    guest: Transport, command: Sequence[str], stdin: IO[bytes] | bytes, *, timeout: float, limit: int = _MAX_REPLY_BYTES
) -> process.Result:
    """Run a command in the guest, and return its exit status and output. Raise if the output exceeds `limit`."""
    try:
        result = guest.bounded(command, stdin, reply := io.BytesIO(), limit=limit, timeout=timeout)
    except process.TooMuchOutputError:
        raise bad_reply(guest) from None
    result.stdout = reply.getvalue()
    return result


def checked_output(guest: Transport, result: process.Result, what: str = "a command") -> bytes:
    if result.returncode:
        fix = "log in with `agentvm ssh` to correct that error, then run this again"
        raise FailedError(f"{what} failed in {guest.alias}: {error_summary(result)}", fix)
    return result.stdout


def error_summary(result: process.Result) -> str:
    """Return the last lines of a command's standard error as one line that is safe to print."""
    return escaped(" ".join(tail(result.stderr, 6).split()).encode())


def bad_reply(guest: Transport) -> FailedError:
    fix = "log in with `agentvm ssh` and check that ~/.bashrc prints nothing; otherwise run `agentvm rollback`"
    return FailedError(f"{guest.alias} sent a reply that agentvm cannot parse", fix)
