"""Runs a command in a jail, and keeps the protected paths read-only until the command exits."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError
from agentvm.guardrails.jail import kernel
from agentvm.guardrails.jail.plan import Jail
from agentvm.guardrails.jail.view import JailMount
from agentvm.text import tail

# --new-session stops the jail from typing into the user's terminal. It also blocks Ctrl-C, so agentvm forwards signals.
ISOLATION_OPTIONS = "--unshare-all --unshare-user --share-net --new-session --die-with-parent --cap-drop ALL"

_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH, signal.SIGTSTP)
# Bubblewrap mounts this path last, so once it is in the jail's mount table, the jail is fully set up.
_LAST_MOUNT = Path(f"/run/agentvm-jail/{os.getpid()}")
_REMOUNT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("remount.py"))]
_REMOUNT_ATTEMPTS = 5  # A protected file may be replaced again while it is being remounted read-only.


def run(jail: Jail, command: process.Command, *, terminal: int | None = None, output: int | None = None) -> int:
    """Run the command and return its exit status. If given, `terminal` and `output` become its terminal and stdout."""

    def set_up_child() -> None:
        if terminal is None:
            os.setpgid(0, 0)  # Leave the terminal's foreground process group, or Ctrl-C would kill bubblewrap itself.
        else:
            os.login_tty(terminal)
        if output is not None:
            os.dup2(output, 1)
        kernel.confine()

    with _restore_terminal_afterwards(), ExitStack() as stack:
        read_end, write_end = os.pipe()
        info = stack.enter_context(os.fdopen(read_end, "rb"))
        descriptors = [write_end]
        try:
            options = [*ISOLATION_OPTIONS.split(), "--info-fd", str(write_end), *_mount_options(jail, descriptors)]
            # process.run() cannot replace the whole environment or run code before exec, so Popen is used directly.
            # The jail's variables go in `env`, not in --setenv options, since any user can read a command line.
            arguments = [jail.bubblewrap, *options, "--", *command]
            child = subprocess.Popen(arguments, env=jail.environment, pass_fds=descriptors, preexec_fn=set_up_child)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        stack.callback(child.wait)
        stack.callback(child.kill)
        if started := info.read():
            pid = json.loads(started)["child-pid"]
            with _forward_signals(child, pid):
                while child.poll() is None:
                    _watch_mounts(jail, pid)
        status = child.wait()
    return status if status >= 0 else 128 - status


def _mount_options(jail: Jail, descriptors: list[int]) -> list[str | Path]:
    """Return bubblewrap's options for the jail's mounts. Add the file descriptors that they use to `descriptors`."""
    options: list[str | Path] = ["--proc", "/proc", "--dev", "/dev"]
    mounts = jail.view.ordered_mounts()
    for path, mount in mounts:
        options += [*_mount_option(mount, descriptors), path]
    for sealed in [path for path, mount in mounts if mount.kind == "sealed"]:
        options += ["--remount-ro", sealed]
    return [*options, "--tmpfs", _LAST_MOUNT, "--remount-ro", "/", "--chdir", jail.project]


def _mount_option(mount: JailMount, descriptors: list[int]) -> list[str | Path]:
    if mount.kind == "data":
        descriptors.append(os.memfd_create("agentvm-jail"))
        os.pwrite(descriptors[-1], mount.content, 0)
        return ["--perms", "0644", "--ro-bind-data", str(descriptors[-1])]
    if mount.source:
        return [{"read": "--ro-bind", "write": "--bind", "link": "--symlink"}[mount.kind], mount.source]
    return ["--tmpfs"]


def _watch_mounts(jail: Jail, pid: int) -> None:
    """Restore any read-only mounts that the jail has lost, then wait briefly for its mount table to change."""
    try:
        table = Path(f"/proc/{pid}/mountinfo").open("rb")  # noqa: SIM115
    except OSError:
        return  # The jail has exited.
    with table:
        _restore_mounts(jail, pid)
        select.select([], [], [table], 0.2)


def _restore_mounts(jail: Jail, pid: int) -> None:
    """Remount protected files read-only. A file loses its mount when a program outside the jail replaces it."""
    fix, stderr = "check that path, then resume with `agentvm jail -- --continue`", b""
    for _ in range(_REMOUNT_ATTEMPTS):
        if not (lost := _lost_mounts(jail, pid)):
            return
        if hidden := [path for path in lost if jail.view.mounts[path].kind == "sealed"]:
            raise FailedError(f"the jail was stopped: {hidden[0]} was replaced, and can no longer be hidden", fix)
        jail.lease.ensure_exist({path: jail.view.protected[path] for path in lost})
        stderr = process.run([*_REMOUNT, str(pid), *lost], check=False, timeout=30, own_session=True).stderr
    if lost := _lost_mounts(jail, pid):
        cause = f"the jail was stopped: {lost[0]} was replaced, and could not be made read-only again: {tail(stderr)}"
        raise FailedError(cause, fix)


def _lost_mounts(jail: Jail, pid: int) -> list[Path]:
    points: set[Path] = set()
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines():
            unescaped = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), line.split(b" ")[4])
            points.add(Path(os.fsdecode(unescaped)))
    if _LAST_MOUNT not in points:
        return []
    return [path for path in jail.view.protected if path not in points and path.parent.is_dir()]


@contextmanager
def _forward_signals(child: subprocess.Popen[bytes], session_leader: int) -> Iterator[None]:
    def forward(number: int, _frame: object) -> None:
        try:
            # Cancel Ctrl-Z: with agentvm suspended, the jail would run on unwatched and could read the shell's input.
            os.killpg(session_leader, signal.SIGCONT if number == signal.SIGTSTP else number)
        except ProcessLookupError:  # The jail has not started its own session yet.
            if number != signal.SIGTSTP:
                child.send_signal(number)

    with ExitStack() as stack:
        for number in _FORWARDED_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, forward))
        yield


@contextmanager
def _restore_terminal_afterwards() -> Iterator[None]:
    """On exit, restore the terminal's modes and discard unread input, which the user's shell would otherwise run."""
    modes = {stream: termios.tcgetattr(stream) for stream in (0, 1, 2) if os.isatty(stream)}
    try:
        yield
    finally:
        for stream, mode in modes.items():
            with suppress(OSError, termios.error):
                if os.tcgetpgrp(stream) == os.getpgrp():
                    termios.tcsetattr(stream, termios.TCSAFLUSH, mode)
