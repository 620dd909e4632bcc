"""Runs a command in a jail, on the user's own standard streams."""

import json
import os
import signal
import subprocess
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentvm.guardrails.jail import kernel
from agentvm.guardrails.jail.plan import Jail
from agentvm.guardrails.jail.view import Mount
from agentvm.guardrails.jail.watch import READY, Watch
from agentvm.process import Command

# In a session of its own the jail cannot type into the terminal, and gets none of its signals but those passed on.
ISOLATION = ["--unshare-all", "--unshare-user", "--share-net", "--new-session", "--die-with-parent"]
ISOLATION += ["--cap-drop", "ALL"]

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)
_TICK_SECONDS = 0.2


def run(jail: Jail, command: Command, *, terminal: int | None = None, output: int | None = None) -> int:
    """Return its exit status. `terminal` and `output` take the place of the user's, for a check."""

    def enter() -> None:
        if terminal is None:
            os.setpgid(0, 0)  # Ctrl-C would kill bubblewrap itself.
        else:
            os.login_tty(terminal)
        if output is not None:
            os.dup2(output, 1)
        kernel.confine()

    with ExitStack() as stack:
        stack.enter_context(_terminal_restored())
        reading, writing = os.pipe()
        info = stack.enter_context(os.fdopen(reading, "rb"))
        with ExitStack() as handed:
            descriptors = [writing]
            options = [*ISOLATION, "--info-fd", str(writing), *_file_system(jail, descriptors)]
            for descriptor in descriptors:
                handed.callback(os.close, descriptor)
            # Not through `process`, whose children inherit our variables and run nothing of ours before they start.
            # The jail's go by the environment, since anyone can read arguments.
            child = subprocess.Popen(
                [jail.bubblewrap, *options, "--", *command],
                env=jail.environment,
                pass_fds=descriptors,
                preexec_fn=enter,
            )
        stack.callback(child.wait)
        stack.callback(child.kill)
        if started := info.read():
            _supervise(jail, child, json.loads(started)["child-pid"])
        status = child.wait()
    return status if status >= 0 else 128 - status


def _supervise(jail: Jail, child: subprocess.Popen[bytes], pid: int) -> None:
    watch = Watch(jail, pid)
    with _signals_passed_on(child, pid):
        while child.poll() is None:
            watch.keep(_TICK_SECONDS)


def _file_system(jail: Jail, descriptors: list[int]) -> list[str | Path]:
    options: list[str | Path] = ["--proc", "/proc", "--dev", "/dev"]
    mounts = jail.view.in_order()
    for path, mount in mounts:
        options += [*_option(mount, descriptors), path]
    for sealed in [path for path, mount in mounts if mount.kind == "sealed"]:
        options += ["--remount-ro", sealed]
    return [*options, "--tmpfs", READY, "--remount-ro", "/", "--chdir", jail.project]


def _option(mount: Mount, descriptors: list[int]) -> list[str | Path]:
    if mount.kind == "data":
        descriptors.append(os.memfd_create("agentvm-jail"))
        os.pwrite(descriptors[-1], mount.content, 0)
        return ["--perms", "0644", "--ro-bind-data", str(descriptors[-1])]
    if mount.source:
        return [{"read": "--ro-bind", "write": "--bind", "link": "--symlink"}[mount.kind], mount.source]
    return ["--tmpfs"]


@contextmanager
def _signals_passed_on(child: subprocess.Popen[bytes], leader: int) -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        try:
            # Suspended, it would be unwatched, and could read what is typed at the shell. So Ctrl-Z resumes it.
            os.killpg(leader, signal.SIGCONT if number == signal.SIGTSTP else number)
        except ProcessLookupError:  # It has not begun its session yet.
            if number != signal.SIGTSTP:
                child.send_signal(number)

    wanted = [number for number in (*_PASSED_ON, signal.SIGTSTP) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """Unread input is dropped too: it may be the terminal's answer to a query, which the shell would take as typed."""
    modes = {stream: termios.tcgetattr(stream) for stream in (0, 1, 2) if os.isatty(stream)}
    try:
        yield
    finally:
        for stream, mode in modes.items():
            with suppress(OSError, termios.error):
                if os.tcgetpgrp(stream) == os.getpgrp():
                    termios.tcsetattr(stream, termios.TCSAFLUSH, mode)
