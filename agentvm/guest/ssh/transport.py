"""Asking a guest something. Its answer is bounded here, and the caller checks it before it is believed."""

import io
from collections.abc import Sequence
from typing import IO, Protocol

from agentvm import process
from agentvm.errors import FailedError
from agentvm.text import escaped, tail

_LONGEST_ANSWER = 4 << 20


class Transport(Protocol):
    """Runs commands as one user, in its home. An open `Ssh` is one."""

    alias: str

    def bounded(
        self, command: Sequence[str], source: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
    ) -> process.Result: ...


def ask(
    guest: Transport,
    command: Sequence[str],
    given: IO[bytes] | bytes = b"",
    *,
    timeout: float,
    limit: int = _LONGEST_ANSWER,
) -> process.Result:
    try:
        result = guest.bounded(command, given, answer := io.BytesIO(), limit=limit, timeout=timeout)
    except process.TooMuchOutputError:
        raise nonsense(guest) from None
    result.stdout = answer.getvalue()
    return result


def answer_of(guest: Transport, result: process.Result, what: str = "a command") -> bytes:
    if result.returncode:
        raise FailedError(f"{what} failed in {guest.alias}: {said(result)}", "mend that with `agentvm ssh`")
    return result.stdout


def said(result: process.Result) -> str:
    """The end of its errors, on one line."""
    return escaped(" ".join(tail(result.stderr, 6).split()).encode())


def nonsense(guest: Transport) -> FailedError:
    return FailedError(f"{guest.alias} gave an answer that makes no sense", "look at it with `agentvm ssh`")
