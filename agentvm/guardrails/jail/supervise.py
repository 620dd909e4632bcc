"""What a jail and a container share while they run: the network, the watch on mounts, signals and the terminal."""

import os
import signal
import subprocess
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from agentvm.guardrails.jail.gate import Gate
from agentvm.guardrails.jail.mount_watch import MountWatch
from agentvm.guardrails.jail.plan import Jail

_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH, signal.SIGTSTP)


def until_it_exits(
    jail: Jail,
    child: subprocess.Popen[bytes],
    gate: Gate,
    init: int,
    send_signal: Callable[[int], None],
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Give the jail whose first process is `init` its network, open the gate, and watch until the jail has ended.

    `meanwhile` is called several times a second.
    """
    with (
        MountWatch(jail, init) as mounts,
        jail.gateway.serving(init),
        _forward_signals(send_signal),
    ):
        mounts.restore()
        gate.open()
        while mounts.wait():
            mounts.restore()
            meanwhile()
        child.wait()


def exit_status(child: subprocess.Popen[bytes]) -> int:
    status = child.wait()
    return status if status >= 0 else 128 - status


@contextmanager
def restoring_terminal() -> Iterator[None]:
    """On exit, restore the terminal's modes and discard unread input, which the user's shell would otherwise run."""
    modes = {stream: termios.tcgetattr(stream) for stream in (0, 1, 2) if os.isatty(stream)}
    try:
        yield
    finally:
        for stream, mode in modes.items():
            with suppress(OSError, termios.error):
                if os.tcgetpgrp(stream) == os.getpgrp():
                    termios.tcsetattr(stream, termios.TCSAFLUSH, mode)


@contextmanager
def _forward_signals(send_signal: Callable[[int], None]) -> Iterator[None]:
    def forward(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            # Cancel Ctrl-Z: with agentvm suspended, the agent would run on unwatched and could read the shell's input.
            send_signal(signal.SIGCONT if number == signal.SIGTSTP else number)

    with ExitStack() as stack:
        for number in _FORWARDED_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, forward))
        yield
