"""The one door to other programs. Commands are argument lists; no shell reads them."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from agentvm.errors import FailedError, UnreachableError
from agentvm.text import tail

Command = Sequence[str | Path]
Result = subprocess.CompletedProcess[bytes]
Variables = Mapping[str, str | None]  # None takes a variable away.

_LONGEST_LINE = 1 << 20
_CHUNK = 1 << 16


class TooMuchOutputError(FailedError):
    """A program wrote more than it was allowed to."""


def run(
    command: Command,
    *,
    stdin: bytes = b"",
    check: bool = True,
    timeout: float | None = None,
    log: Path | None = None,
    env: Variables | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    own_session: bool = False,
) -> Result:
    """Run to the end. The output is returned, or appended to `log`."""
    with _explained(command), Path(log or os.devnull).open("ab") as sink:
        output = sink if log else subprocess.PIPE
        result = subprocess.run(
            command,
            input=stdin,
            stdout=output,
            stderr=output,
            timeout=timeout,
            env=_environment(env),
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=own_session,
        )
    if check and result.returncode:
        said = tail(log.read_bytes(), 15) if log else tail(result.stderr, 5)
        raise FailedError(
            f"{Path(command[0]).name} exited with status {result.returncode}: {said}",
            f"see {log}" if log else "run `agentvm doctor`",
        )
    return result


def bounded(
    command: Command,
    source: IO[bytes] | bytes,
    sink: IO[bytes],
    *,
    limit: int,
    timeout: float,
    env: Variables | None = None,
    merged: bool = False,
    own_session: bool = False,
) -> Result:
    """Run a program whose output is not trusted to end: at most `limit` bytes of it go to `sink`.

    `source` is a real file, or bytes, which touch no disk. The result has the exit status, and the end of the
    standard error, unless that is `merged` with the output.
    """
    deadline, room, said, pipe = time.monotonic() + timeout, limit, b"", subprocess.PIPE
    stdin, unsent = (pipe, memoryview(source)) if isinstance(source, bytes) else (source, memoryview(b""))
    stderr = subprocess.STDOUT if merged else pipe
    with (
        _explained(command),
        subprocess.Popen(
            command, stdin=stdin, stdout=pipe, stderr=stderr, env=_environment(env), start_new_session=own_session
        ) as child,
        selectors.DefaultSelector() as streams,
    ):
        for stream in filter(None, [child.stdout, child.stderr]):
            streams.register(stream, selectors.EVENT_READ)
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            streams.register(child.stdin, selectors.EVENT_WRITE)
        try:
            while streams.get_map():
                if (left := deadline - time.monotonic()) <= 0:
                    raise subprocess.TimeoutExpired(command, timeout)
                for ready, _ in streams.select(left):
                    if child.stdin and ready.fileobj is child.stdin:
                        if not (unsent := _feed(ready.fd, unsent)):
                            streams.unregister(child.stdin)
                            child.stdin.close()
                    elif not (chunk := os.read(ready.fd, _CHUNK)):
                        streams.unregister(ready.fileobj)
                    elif ready.fileobj is child.stderr:
                        said = (said + chunk)[-_CHUNK:]
                    elif (room := room - len(chunk)) < 0:
                        raise TooMuchOutputError(f"{Path(command[0]).name} wrote over {limit} bytes", "ask for less")
                    else:
                        sink.write(chunk)
            return subprocess.CompletedProcess(command, child.wait(max(deadline - time.monotonic(), 1)), b"", said)
        finally:
            child.kill()


def run_as_group(
    command: Command, source: IO[bytes], sink: IO[bytes], *, timeout: float, env: Variables, cwd: Path
) -> int:
    """Return the exit status. At the timeout or an interrupt, all that the program has started ends with it."""
    with _explained(command):
        child = subprocess.Popen(
            command, stdin=source, stdout=sink, stderr=sink, env=_environment(env), cwd=cwd, start_new_session=True
        )
        try:
            return child.wait(timeout)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise


def lines(command: Command) -> Generator[str, None, int]:
    """Yield the output line by line, and return the exit status. Closing the generator ends the program."""
    with _explained(command):
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=_environment(None))
    with child:
        assert child.stdout
        try:
            while line := child.stdout.readline(_LONGEST_LINE):
                yield line.decode(errors="replace")
            return child.wait()
        finally:
            child.terminate()


def attach(command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> int:
    """Run on the user's own terminal, and return the exit status."""
    with _explained(command):
        child = subprocess.Popen(command, env=_environment(env), cwd=cwd)
    while True:
        try:
            status = child.wait()
        except KeyboardInterrupt:
            continue  # The terminal interrupted the child too; it decides how to wind up.
        return status if status >= 0 else 128 - status


def detach(command: Command, *, log: Path, pass_fds: Sequence[int] = ()) -> int:
    """Start a program that outlives this one, beside its log, and return its process id."""
    with _explained(command), log.open("wb") as sink:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            cwd=log.parent,
            env={"PATH": _environment(None)["PATH"]},  # It has no use for the user's secrets.
            pass_fds=pass_fds,
            start_new_session=True,
        )
    child.returncode = 0  # Given up on purpose: keeps Popen from warning that it still runs.
    return child.pid


def search_path() -> str:
    """PATH with the sbin directories, where Debian keeps nft and mke2fs out of a user's sight."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def _feed(pipe: int, unsent: memoryview) -> memoryview:
    """Returns what is left to send: nothing, once the reader has gone."""
    try:
        return unsent[os.write(pipe, unsent[:_CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


def _environment(extra: Variables | None) -> dict[str, str]:
    merged = {**os.environ, "PATH": search_path(), **(extra or {})}
    return {name: value for name, value in merged.items() if value is not None}


@contextmanager
def _explained(command: Command) -> Iterator[None]:
    name = Path(command[0]).name
    try:
        yield
    except FileNotFoundError as error:
        if str(error.filename) != str(command[0]):
            raise
        raise UnreachableError(f"{name} is not installed", "run `agentvm doctor`") from None
    except subprocess.TimeoutExpired as error:
        raise UnreachableError(f"{name} did not finish in {error.timeout:.0f} s", "try again") from None
