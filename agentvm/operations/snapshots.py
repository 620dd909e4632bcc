"""Snapshots, and going back to them. None of it starts Pulumi.

The caller holds `locking.exclusive` for whatever changes a guest.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from agentvm import progress
from agentvm.errors import FailedError, InputError
from agentvm.guest import after_rollback, boot, payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.operations import discard, power
from agentvm.policy import fw
from agentvm.spec import Machine
from agentvm.work.disk_contents import Disks, SnapshotKind, kind_of

AUTOMATIC_KEPT = 4

# Is given the snapshots that would have to be deleted, if there are any. It raises to refuse.
ConfirmDeletion = Callable[[Sequence[str]], None]

_NAME = re.compile(r"[A-Za-z][\w-]{1,39}", re.ASCII)  # Proxmox's rule.
_RESERVED = re.compile(rf"{BASE_SNAPSHOT}|pre-.*|current|pending|vzdump", re.IGNORECASE)


class Snapshot(BaseModel):
    guest: str
    name: str
    kind: SnapshotKind
    taken: datetime


def snapshots(deployment: Deployment, machine: Machine) -> list[Snapshot]:
    """Oldest first."""
    times = deployment.vm(machine).snapshots.times()
    return [Snapshot(guest=machine.name, name=name, kind=kind_of(name), taken=time) for name, time in times.items()]


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name[:50]!r} cannot name a snapshot", "use 2 to 40 letters, digits, `-` and `_`, with a letter first"
        )
    if _RESERVED.fullmatch(name):
        raise InputError(
            f"{name!r} is reserved", "choose a name other than base, current, pending, vzdump and those that begin pre-"
        )


def take(deployment: Deployment, machine: Machine, name: str | None) -> tuple[str, bool]:
    """One that is never pruned. Returns its name, and whether the file system was at rest."""
    taken = deployment.vm(machine).snapshots.times()
    check_name(name := _timed("snap", taken) if name is None else name)
    if name in taken:
        raise InputError(
            f"{machine.name} already has a snapshot {name}",
            f"choose another name, or run `agentvm snapshot --delete {name} --guest {machine.name}`",
        )
    disks = Disks(deployment.files, deployment.host, machine)
    is_off = deployment.vm(machine).power() is Power.STOPPED
    keys = disks.keys_when_stopped() if is_off else None
    at_rest = _take(deployment, machine, name)
    if not is_off:
        _note_contents(deployment, machine, name)
    elif keys is not None:
        disks.note_snapshot(name, keys)
        disks.note_stopped(keys)  # Taking it has changed the disk's stamp.
    return name, at_rest


def take_automatic(deployment: Deployment, machine: Machine) -> str:
    """Takes `pre-<time>`, and only then prunes the oldest of those."""
    host = deployment.host
    if host.vm(machine).power() is Power.RUNNING:
        after_rollback.finish(deployment, machine)  # No run may begin under the settings of another day.
    _take(deployment, machine, name := _timed("pre", host.vm(machine).snapshots.times()))
    earlier = [other for other in host.vm(machine).snapshots.times() if kind_of(other) == "automatic" and other != name]
    for old in earlier[: 1 - AUTOMATIC_KEPT]:
        host.vm(machine).snapshots.delete(old)
    return name


def delete(deployment: Deployment, machine: Machine, name: str) -> None:
    if find(deployment, machine, name).kind == "base":
        raise InputError(f"{name} is never deleted: no later one would be clean", "`agentvm rebuild` makes a new one")
    deployment.vm(machine).snapshots.delete(name)


def find(deployment: Deployment, machine: Machine, name: str | None) -> Snapshot:
    """The snapshot of that name, or else the newest."""
    if not (taken := snapshots(deployment, machine)):
        raise InputError(f"{machine.name} has no snapshot", f"`agentvm rebuild {machine.name}` starts it afresh")
    if not (found := [snapshot for snapshot in taken if name in (None, snapshot.name)]):
        names = ", ".join(snapshot.name for snapshot in taken)
        raise InputError(f"{machine.name} has no snapshot {str(name)[:50]!r}", f"name one of: {names}")
    return found[-1]


def review(deployment: Deployment, machine: Machine, name: str) -> list[str]:
    """Refuses a rollback that is bound to fail. Returns the snapshots that it would have to delete."""
    find(deployment, machine, name)
    after_rollback.todays_payload(deployment, machine)  # A file that the stack names may be missing.
    # Only `up` writes rules, so with other ones the guest would be reverted and then stay off.
    for each in filter(None, [machine, machine.gateway]):
        if differences := fw.differences(deployment.firewall(each), deployment.vm(each).read_firewall().text):
            raise FailedError(
                f"nothing was changed, as {each.name}'s firewall is not the declared one: {boot.summary(differences)}",
                "run `agentvm up`, and roll back then",
            )
    return deployment.vm(machine).snapshots.in_the_way(name)


def roll_back(deployment: Deployment, machine: Machine, name: str, *, confirm_deletion: ConfirmDeletion) -> None:
    """Returns when SSH answers. Whether work is lost is the caller's question."""
    host = deployment.host
    if newer := review(deployment, machine, name):
        confirm_deletion(newer)
    progress.say(f"Rolling {machine.name} back to {name}.")
    after_rollback.begin(deployment, machine)
    connection.disconnect(deployment.files, host, machine)
    host.vm(machine).stop(graceful=False)
    for other in reversed(newer):
        host.vm(machine).snapshots.delete(other)
        progress.say(f"Deleted the snapshot {other}.")
    host.vm(machine).snapshots.revert(name)
    after_rollback.reverted(deployment, machine, name)
    power.bring_up(deployment, [machine])
    if name == BASE_SNAPSHOT and machine.warm and (process := deployment.vm(machine).process):
        process.keep_warm(payload.digest(after_rollback.todays_payload(deployment, machine)))
    if kind_of(name) == "named":
        _note_contents(deployment, machine, name)


def _note_contents(deployment: Deployment, machine: Machine, snapshot: str) -> None:
    """Of a running guest whose disk is as the snapshot has it. Once all of that is fetched, the snapshot may go."""
    if (keys := discard.guests(deployment).ask(machine).keys) is not None:
        Disks(deployment.files, deployment.host, machine).note_snapshot(snapshot, keys)


def _take(deployment: Deployment, machine: Machine, name: str) -> bool:
    if not (at_rest := deployment.vm(machine).snapshots.take(name)):
        progress.say(f"warning: {machine.name}'s guest agent did not freeze it, so {name} is as after a power cut")
    return at_rest


def _timed(prefix: str, taken: Iterable[str]) -> str:
    """Counts on within a second, so that the name of one that was just pruned is not given again."""
    stem = f"{prefix}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    counts = [int(found[1] or 1) for name in taken if (found := re.fullmatch(rf"{stem}(?:-(\d+))?", name))]
    return f"{stem}-{max(counts) + 1}" if counts else stem
