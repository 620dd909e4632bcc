"""Asking a guest something. Its answer is bounded here, and the caller checks it before it is believed."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Protocol

from agentvm import process
from agentvm.errors import FailedError
from agentvm.text import escaped, tail

_LONGEST_ANSWER = 4 << 20


class Transport(Protocol):
    """Runs commands as one user, in its home. An open `Ssh` is one."""

    alias: str

    def bounded(
        self, command: Sequence[str], source: IO[bytes], sink: IO[bytes], *, limit: int, timeout: float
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
        result = stream(guest, command, given, answer := io.BytesIO(), limit=limit, timeout=timeout)
    except process.TooMuchOutputError:
        raise nonsense(guest) from None
    result.stdout = answer.getvalue()
    return result


def stream(
    guest: Transport, command: Sequence[str], given: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
) -> process.Result:
    with _readable(given) as source:
        return guest.bounded(command, source, sink, limit=limit, timeout=timeout)


def answer_of(guest: Transport, result: process.Result, what: str = "a command") -> bytes:
    if result.returncode:
        raise FailedError(f"{what} failed in {guest.alias}: {said(result)}", "mend that with `agentvm ssh`")
    return result.stdout


def said(result: process.Result) -> str:
    """The end of its errors, on one line."""
    return escaped(" ".join(tail(result.stderr, 6).split()).encode())


def nonsense(guest: Transport) -> FailedError:
    return FailedError(f"{guest.alias} gave an answer that makes no sense", "look at it with `agentvm ssh`")


@contextmanager
def _readable(given: IO[bytes] | bytes) -> Iterator[IO[bytes]]:
    """Bytes may be credentials, so they reach SSH by way of no file."""
    if not isinstance(given, bytes):
        yield given
        return
    reading, writing = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(given)

    threading.Thread(target=feed, daemon=True).start()
    with os.fdopen(reading, "rb") as source:
        yield source
