"""The lock that lets one command at a time change a stack, and the firewall check that precedes every change."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from agentvm import files, progress
from agentvm.engine import locks
from agentvm.engine.cli import Engine
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.hosts.vm import DisplacedError
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.waiting import eventually


class BusyError(FailedError):
    """Another agentvm command holds the stack's lock."""


@contextmanager
def exclusive(deployment: Deployment, *, wait: bool = False) -> Iterator[None]:
    """Hold the stack's lock for a change to its machines, and first disconnect any guest that has no firewall."""
    with command_lock(deployment.files, wait=wait), files.explain_full_disk():
        cut_unfiltered(deployment)
        yield


@contextmanager
def command_lock(stack: StackFiles, *, wait: bool = False) -> Iterator[None]:
    """Hold the stack's lock. If another agentvm command or Pulumi is changing the stack, raise unless `wait` is set."""
    engine = Engine(stack)
    lock = FileLock(locks.command_lock(stack), timeout=0)
    # Wait for or refuse a running Pulumi before taking the lock: a user's own `pulumi up` aborts if the lock is held.
    if not wait:
        locks.refuse_if_pulumi_running(engine)
    elif holder := locks.engine_holder(engine):
        progress.say(f"Waiting, as {holder}. If it has gone, run `pulumi cancel`.")
        eventually(lambda: not locks.engine_holder(engine), timeout=math.inf, interval=1)
    try:
        lock.acquire()
    except Timeout:
        busy = f"another agentvm command is changing {stack.name}"
        if not wait:
            raise BusyError(busy, "wait for it to finish, then try again") from None
        progress.say(f"Waiting, as {busy}.")
        lock.acquire(timeout=-1)
    try:
        locks.refuse_if_pulumi_running(engine)
        yield
    finally:
        lock.release()


def require_filtered(deployment: Deployment, guest: Machine) -> None:
    """Raise if the guest has no firewall in force. It is for commands that skip the firewall check in `exclusive`."""
    if deployment.files.used:
        try:
            deployment.vm(guest).power()
        except DisplacedError:
            raise  # The VM moved to another node or lost its agentvm tag. It may answer SSH with an unchecked firewall.
        except AgentvmError:
            pass  # `cut_unfiltered` prints a warning if the host cannot be reached.
    if guest.name in cut_unfiltered(deployment):
        raise FailedError(f"{guest.name}'s link is cut, since no firewall held it", "run `agentvm up`")


def cut_unfiltered(deployment: Deployment) -> list[str]:
    """Cut the network link of each guest that is running with no firewall, and return those guests' names.

    If the VM host cannot be reached, only warn, so that commands which do not need the host still work.
    """
    try:
        return unfiltered.find_and_cut(deployment.files, deployment.host) if deployment.files.used else []
    except AgentvmError as error:
        progress.say(f"warning: the guests' firewalls were not checked: {error.cause}")
        return []
