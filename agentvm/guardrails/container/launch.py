"""Runs a command in a container, under rootless Podman."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.guardrails.container import mounts, podman
from agentvm.guardrails.jail import gate, state, supervise
from agentvm.guardrails.jail.mount_watch import MountWatch
from agentvm.guardrails.jail.plan import Jail

# Each is stated even if it is Podman's default, since containers.conf can change the defaults. SELinux would refuse
# the project unless its files were relabelled.
ISOLATION_OPTIONS = (
    "--network=none --userns=keep-id --pid=private --ipc=private --uts=private --cap-drop=all --privileged=false"
    " --security-opt=no-new-privileges --security-opt=label=disable --env-host=false --http-proxy=false"
)
_OPTIONS = (
    "--rm --init --interactive --preserve-fds=1 --pull=never --entrypoint= --image-volume=ignore --no-healthcheck"
    " --systemd=false --no-hosts --log-driver=none --detach-keys="
)
_REAPER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]


def run(
    image: podman.Image, jail: Jail, command: process.Command, *, terminal: int | None = None, output: int | None = None
) -> int:
    """Run the command and return its exit status. If given, `terminal` and `output` become its terminal and stdout."""
    with supervise.restoring_terminal(), gate.Gate() as start, _reaper() as (scratch, kill_afterwards):
        sources = mounts.prepare_sources(jail.view, scratch)
        options = [*ISOLATION_OPTIONS.split(), *_OPTIONS.split(), *map(mounts.podman_option, sources.items())]
        options += [f"--user={os.getuid()}:{os.getgid()}", f"--workdir={jail.project}", *_variable_options(jail)]
        options += ["--tty"] if terminal is not None or (os.isatty(0) and os.isatty(1)) else []
        child = subprocess.Popen(
            [*podman.PODMAN, "run", *options, "--", image.id, *gate.COMMAND, *command],
            stdin=terminal,
            stdout=output,
            stderr=terminal,
            cwd="/",
            pass_fds=[gate.DESCRIPTOR],
            preexec_fn=start.hand_over,
            start_new_session=True,  # Signals reach it through agentvm alone, and so only once.
        )
        if not (pid := start.wait()):
            fix = f"see Podman's message above. The image needs /bin/sh, and Podman needs: {podman.INSTALL}"
            raise UnreachableError(f"the container did not start (status {child.wait()})", fix)
        agent = psutil.Process(pid)
        init = psutil.Process(agent.ppid())
        kill_afterwards(init.pid)
        try:
            with MountWatch(jail, pid) as watch:
                mounts.refuse_unplanned(sources, watch.points(), pid)
            supervise.until_it_exits(jail, child, start, init.pid, child.send_signal, lambda: _resume(agent))
        finally:
            with suppress(psutil.NoSuchProcess):
                init.kill()
            child.wait()  # Podman removes the container before it exits.
        return supervise.exit_status(child)


def _variable_options(jail: Jail) -> list[str]:
    """Name the user's own variables without their values, since any user can read a command line."""
    return [
        f"--env={name}" if os.environ.get(name) == value else f"--env={name}={value}"
        for name, value in jail.environment.items()
    ]


def _resume(agent: psutil.Process) -> None:
    """Undo Ctrl-Z, since the container has no shell that could."""
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        # During a vfork only the child stops, and the agent waits for it uninterruptibly.
        waited_for = agent.children() if agent.status() == psutil.STATUS_DISK_SLEEP else []
        if any(each.status() == psutil.STATUS_STOPPED for each in (agent, *waited_for)):
            os.killpg(os.getpgid(agent.pid), signal.SIGCONT)


@contextmanager
def _reaper() -> Iterator[tuple[Path, Callable[[int], None]]]:
    """Yield a scratch directory and a function that takes a process id. Neither outlasts the block, or agentvm."""

    def kill_afterwards(pid: int) -> None:
        with os.fdopen(os.pidfd_open(pid), "rb") as descriptor:
            socket.send_fds(ours, [b"."], [descriptor.fileno()])

    scratch = Path(tempfile.mkdtemp(prefix="container-", dir=state.root()))
    ours, theirs = socket.socketpair()
    with theirs:
        reaper = subprocess.Popen(
            [*_REAPER, str(scratch)], stdin=theirs.fileno(), stdout=subprocess.DEVNULL, cwd="/", start_new_session=True
        )
    with reaper, ours:
        yield scratch, kill_afterwards
