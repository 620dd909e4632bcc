"""Runs a command in a jail, under bubblewrap."""

import os
import subprocess
from functools import partial

import psutil

from agentvm import process
from agentvm.guardrails.jail import gate, keyring, mounts, supervise
from agentvm.guardrails.jail.plan import Jail

# --new-session stops the jail from typing into the user's terminal. It also blocks Ctrl-C, so agentvm forwards signals.
ISOLATION_OPTIONS = "--unshare-all --unshare-user --new-session --die-with-parent --cap-drop ALL"


def run(jail: Jail, command: process.Command, *, terminal: int | None = None, output: int | None = None) -> int:
    """Run the command and return its exit status. If given, `terminal` and `output` become its terminal and stdout."""

    def set_up_child() -> None:
        if terminal is None:
            os.setpgid(0, 0)  # Leave the terminal's foreground process group, or Ctrl-C would kill bubblewrap itself.
        else:
            os.login_tty(terminal)
        if output is not None:
            os.dup2(output, 1)
        start.hand_over()
        keyring.leave_session()

    with supervise.restoring_terminal(), gate.Gate() as start:
        with mounts.bubblewrap_options(jail.view) as (view, descriptors):
            options = [*ISOLATION_OPTIONS.split(), "--proc", "/proc", "--dev", "/dev", *view, "--chdir", jail.project]
            # process.run() cannot replace the whole environment or run code before exec, so Popen is used directly.
            # The jail's variables go in `env`, not in --setenv options, since any user can read a command line.
            child = subprocess.Popen(
                [jail.gateway.bubblewrap, *options, "--", *gate.COMMAND, *command],
                env=jail.environment,
                pass_fds=[gate.DESCRIPTOR, *descriptors],
                preexec_fn=set_up_child,
            )
        try:
            if pid := start.wait():
                init = psutil.Process(pid).ppid()
                supervise.until_it_exits(jail, child, start, init, partial(os.killpg, os.getpgid(pid)))
            return supervise.exit_status(child)
        finally:
            child.kill()
            child.wait()
