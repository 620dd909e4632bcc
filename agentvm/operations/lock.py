"""One command at a time changes a stack."""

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
from agentvm.spec import Machine
from agentvm.waiting import eventually


@contextmanager
def exclusive(deployment: Deployment, *, wait: bool = False) -> Iterator[None]:
    engine = Engine(deployment.files)
    lock = FileLock(locks.command_lock(deployment.files), timeout=0)
    # Before our lock is taken too, since the sight of that stops a plain `pulumi up`.
    if not wait:
        locks.refuse_beside_engine(engine)
    elif holder := locks.engine_holder(engine):
        progress.say(f"Waiting, as {holder}. If it has gone, run `pulumi cancel`.")
        eventually(lambda: not locks.engine_holder(engine), timeout=math.inf, interval=1)
    try:
        lock.acquire()
    except Timeout:
        busy = f"another agentvm command is changing {deployment.files.name}"
        if not wait:
            raise FailedError(busy, "wait for it") from None
        progress.say(f"Waiting, as {busy}.")
        lock.acquire(timeout=-1)
    try:
        locks.refuse_beside_engine(engine)
        with files.needing_room():
            cut_unfiltered(deployment)
            yield
    finally:
        lock.release()


def require_filtered(deployment: Deployment, guest: Machine) -> None:
    """For a command that changes one guest, and takes no lock."""
    if deployment.files.used:
        try:
            deployment.vm(guest).power()
        except DisplacedError:
            raise  # It may still answer SSH, but nothing is known of its firewall there.
        except AgentvmError:
            pass  # `cut_unfiltered` warns of that.
    if guest.name in cut_unfiltered(deployment):
        raise FailedError(f"{guest.name}'s link is cut, since no firewall held it", "run `agentvm up`")


def cut_unfiltered(deployment: Deployment) -> list[str]:
    """What every changing command does first. One that needs no answer from the host goes on without it."""
    try:
        return unfiltered.find_and_cut(deployment.files, deployment.host) if deployment.files.used else []
    except AgentvmError as error:
        progress.say(f"warning: the guests' firewalls were not checked: {error.cause}")
        return []
