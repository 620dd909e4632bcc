"""Runs programs as an unprivileged user, for the job runner, which is root.

Root never opens a file that such a user controls. It has that user's own programs do so.
"""

import contextlib
import fcntl
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TIMEOUT = 1200
_MOST_READ = 16 << 20


class Account:
    """A user of the guest. `home` is the home directory as root sees it, and `user.pw_dir` as the user does."""

    def __init__(self, user: pwd.struct_passwd, home: Path | None = None) -> None:
        self.user, self.home = user, home or Path(user.pw_dir)

    def popen(self, command: Sequence[str], directory: str = "", **options: Any) -> subprocess.Popen[bytes]:
        """Start the command in a directory below the home. With no `env`, it finds only root's programs."""

        def become_user() -> None:
            self._enter()
            os.chdir(Path(self.user.pw_dir, directory))  # Popen's `cwd` would follow the user's links as root.

        options.setdefault("env", {"PATH": _SYSTEM_PATH, "HOME": self.user.pw_dir, **self.runtime_variables})
        try:
            with time_limit():  # The user's processes can stop the child before it has become the program.
                return subprocess.Popen(command, preexec_fn=become_user, umask=0o022, **options)
        except subprocess.SubprocessError:
            raise OSError(f"{command[0]} could not be started in {Path(self.user.pw_dir, directory)}") from None

    @property
    def runtime_variables(self) -> dict[str, str]:
        name, uid = self.user.pw_name, self.user.pw_uid
        return {"USER": name, "LOGNAME": name, "SHELL": self.user.pw_shell, "XDG_RUNTIME_DIR": f"/run/user/{uid}"}

    def run(self, *command: str, content: bytes = b"", **streams: Any) -> bytes:
        """Run a command to its end, and return its output. Raise OSError if it fails."""
        # Pipes would not do: a git filter could write to them without end, or leave a process that keeps them open.
        with memory_file(content) as source, _limited_file() as output, _limited_file() as errors, time_limit():
            streams = {"stdin": source, "stdout": output, "stderr": errors} | streams
            if self.popen(command, **streams).wait():
                raise OSError(f"{command[0]} failed: {_written(errors)[-300:].decode(errors='replace').strip()}")
            return _written(output)

    def read(self, name: str) -> bytes:
        """Return the content of a regular file in the home, or nothing if there is none."""
        if not os.path.lexists(self.home / name):
            return b""
        return self.run("sh", "-c", f'[ ! -f "$0" ] || head -c {_MOST_READ} "$0"', name)

    def write(self, name: str, content: bytes) -> None:
        """Replace a file in the home with one that only the user can read."""
        with memory_file(content) as source:
            self.run("install", "-D", "-T", "-m", "0600", "/proc/self/fd/0", name, stdin=source)

    @contextlib.contextmanager
    def as_effective_user(self) -> Iterator[None]:
        """Act with the user's permissions, in every thread, so that no link can lead to a file that is not theirs."""
        os.setegid(self.user.pw_gid)
        os.seteuid(self.user.pw_uid)
        try:
            yield
        finally:
            os.seteuid(os.getuid())
            os.setegid(os.getgid())

    def _groups(self) -> list[int]:
        return os.getgrouplist(self.user.pw_name, self.user.pw_gid)

    def _enter(self) -> None:
        if self.user.pw_uid != os.getuid():
            os.setgroups(self._groups())
            os.setgid(self.user.pw_gid)
            os.setuid(self.user.pw_uid)


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """Interrupt a wait for a job's program, again and again if need be. A job could otherwise hold up the queue."""

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"a command did not end within {_TIMEOUT} s")

    signal.signal(signal.SIGALRM, interrupt)
    outer = signal.setitimer(signal.ITIMER_REAL, _TIMEOUT, 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *outer)


def files_below(top: Path, unsearched: Collection[str] = ()) -> Iterator[Path]:
    """Yield all but the directories of a tree. Before Python 3.12, a deep tree makes `os.walk` overflow the stack."""
    waiting, deadline = [top], time.monotonic() + _TIMEOUT
    while waiting:
        entries = []
        with contextlib.suppress(OSError):
            entries = [(Path(each), each.is_dir(follow_symlinks=False)) for each in os.scandir(waiting.pop())]
        for path, is_directory in entries:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the files in {top} could not be read within {_TIMEOUT} s")
            if not is_directory:
                yield path
            elif path.name not in unsearched:
                waiting.append(path)


def memory_file(content: bytes) -> IO[bytes]:
    """Return a file that is on no disk, to be a program's standard input."""
    file = os.fdopen(os.memfd_create("input"), "w+b")
    file.write(content)
    file.seek(0)
    return file


def _limited_file() -> IO[bytes]:
    """Return a file in memory for a program's output. Writing past _MOST_READ bytes fails."""
    file = os.fdopen(os.memfd_create("output", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "w+b", buffering=0)
    file.truncate(_MOST_READ)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
    return file


def _written(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), min(file.tell(), _MOST_READ), 0)
