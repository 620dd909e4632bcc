"""The one door to other programs. Commands are argument lists; no shell reads them."""

import os
import subprocess
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from agentvm.errors import FailedError, UnreachableError
from agentvm.text import tail

Command = Sequence[str | Path]
Result = subprocess.CompletedProcess[bytes]

_LONGEST_LINE = 1 << 20


def run(
    command: Command,
    *,
    stdin: bytes = b"",
    check: bool = True,
    timeout: float | None = None,
    log: Path | None = None,
    env: Mapping[str, str] | None = None,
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


def _environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    return {**os.environ, "PATH": search_path(), **(extra or {})}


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
