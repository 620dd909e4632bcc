"""Runs programs as an unprivileged user, for the job runner, which is root.

Root never opens a file that such a user controls. It has that user's own programs do so.
"""

import contextlib
import os
import pwd
import signal
import subprocess
from collections.abc import Iterator, Sequence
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
        return subprocess.Popen(command, preexec_fn=become_user, umask=0o022, **options)

    @property
    def runtime_variables(self) -> dict[str, str]:
        name, uid = self.user.pw_name, self.user.pw_uid
        return {"USER": name, "LOGNAME": name, "SHELL": self.user.pw_shell, "XDG_RUNTIME_DIR": f"/run/user/{uid}"}

    def run(self, *command: str, content: bytes = b"", **streams: Any) -> bytes:
        """Run a command to its end, and return its output. Raise OSError if it fails."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | streams
        with time_limit():
            child = self.popen(command, stderr=subprocess.PIPE, **streams)
            output, errors = child.communicate(content or None)
        if child.returncode:
            raise OSError(f"{command[0]} failed: {errors[-300:].decode(errors='replace').strip()}")
        return output or b""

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


def memory_file(content: bytes) -> IO[bytes]:
    """Return a file that is on no disk, to be a program's standard input."""
    file = os.fdopen(os.memfd_create("input"), "w+b")
    file.write(content)
    file.seek(0)
    return file
