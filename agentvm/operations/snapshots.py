"""Taking, listing and deleting snapshots, and rolling back to them. None of this runs Pulumi."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from agentvm import progress
from agentvm.errors import FailedError, InputError
from agentvm.guest import after_rollback, boot, clock
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.operations import discard, lock, power
from agentvm.operations.consent import Consent
from agentvm.policy import fw
from agentvm.spec import Machine
from agentvm.work.deploy_keys import carry_over, keyring
from agentvm.work.disk_contents import DiskRecords, SnapshotKind, kind_of
from agentvm.work.runs import follow

_AUTOMATIC_SNAPSHOTS_KEPT = 4

_VALID_NAME = re.compile(r"[A-Za-z][\w-]{1,39}", re.ASCII)  # Proxmox accepts only these names.
_RESERVED_NAME = re.compile(rf"{BASE_SNAPSHOT}|pre-.*|current|pending|vzdump", re.IGNORECASE)


class Snapshot(BaseModel):
    guest: str
    name: str
    kind: SnapshotKind
    taken: datetime

    @property
    def local_time(self) -> str:
        return f"{self.taken.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def resolve_names(deployment: Deployment, words: list[str], guest: str | None) -> tuple[Machine, str | None]:
    """Return the guest and the snapshot's name from a command's arguments: NAME, GUEST, or both in either order."""
    guests = [word for word in words if word in deployment.stack.guests]
    fix = f"write NAME --guest GUEST, where GUEST is one of: {', '.join(deployment.stack.guests)}"
    if len(words) == 2 and len(guests) == 1 and guest in (None, guests[0]):
        return deployment.machine(guests[0]), next(word for word in words if word not in guests)
    if len(words) > 1:
        raise InputError(f"{' '.join(words)[:100]!r} is not one guest and one snapshot", fix)
    if guests and not guest:
        machine = deployment.machine(guests[0])
        return machine, machine.name if machine.name in deployment.vm(machine).snapshots.times() else None
    if not guest and len(deployment.stack.guests) > 1:
        raise InputError("the stack has several guests", fix)
    return deployment.machine(guest), words[0] if words else None


def list_snapshots(deployment: Deployment, machine: Machine) -> list[Snapshot]:
    """Return the guest's snapshots, oldest first."""
    times = deployment.vm(machine).snapshots.times()
    return [Snapshot(guest=machine.name, name=name, kind=kind_of(name), taken=time) for name, time in times.items()]


def _check_name(name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        raise InputError(
            f"{name[:50]!r} cannot name a snapshot", "use 2 to 40 letters, digits, `-` and `_`, with a letter first"
        )
    if _RESERVED_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is reserved", "choose a name other than base, current, pending, vzdump and those that begin pre-"
        )


def take_named(deployment: Deployment, machine: Machine, name: str | None) -> tuple[str, bool]:
    """Take a snapshot that stays until deleted. Return its name, and whether it is consistent, unlike after a crash."""
    with lock.exclusive(deployment):
        existing = deployment.vm(machine).snapshots.times()
        name = _timestamped_name("snap", existing) if name is None else name
        _check_name(name)
        if name in existing:
            raise InputError(
                f"{machine.name} already has a snapshot {name}",
                f"choose another name, or run `agentvm snapshot --delete {name} --guest {machine.name}`",
            )
        disks = DiskRecords(deployment.files, deployment.vm(machine))
        is_off = deployment.vm(machine).power() is Power.STOPPED
        keys = disks.keys_when_stopped() if is_off else None
        frozen = _take_snapshot(deployment, machine, name)
        if not is_off:
            _record_contents(deployment, machine, name)
        elif keys is not None:
            disks.record_snapshot(name, keys)
            disks.record_stopped(keys)  # A snapshot changes the disk, which voids the record of the work on it.
    return name, frozen


def take_automatic(deployment: Deployment, machine: Machine) -> str:
    """Take a run's `pre-<time>` snapshot, delete the oldest ones, and return its name. The caller holds the lock."""
    vm = deployment.vm(machine)
    if vm.power() is Power.RUNNING:
        after_rollback.finish(deployment, machine)  # An interrupted rollback leaves outdated settings in the guest.
    name = _timestamped_name("pre", vm.snapshots.times())
    _take_snapshot(deployment, machine, name)
    earlier = [other for other in vm.snapshots.times() if kind_of(other) == "automatic" and other != name]
    for old in earlier[: 1 - _AUTOMATIC_SNAPSHOTS_KEPT]:
        vm.snapshots.delete(old)
    return name


def delete(deployment: Deployment, machine: Machine, name: str) -> None:
    with lock.exclusive(deployment):
        if _find_snapshot(deployment, machine, name).kind == "base":
            raise InputError(
                f"{name} is never deleted: no later snapshot would be clean", "`agentvm rebuild` makes a new one"
            )
        deployment.vm(machine).snapshots.delete(name)


def rollback(deployment: Deployment, machine: Machine, name: str | None, consent: Consent) -> Snapshot:
    """Roll the guest back to the named snapshot, or else the newest, and return that snapshot."""
    with lock.exclusive(deployment):
        target = _find_snapshot(deployment, machine, name)
        if name is None:
            progress.say(f"{machine.name}'s newest snapshot is {target.name}, of {target.local_time}.")
        newer = _check_rollback(deployment, machine, target.name)
        _require_consent(deployment, target.name, {machine: newer}, consent)
        _restore_snapshot(deployment, machine, target.name, newer=newer)
        for line in keyring.reconcile(deployment, machine):
            progress.say(line)
    return target


def reset_to_base(deployment: Deployment, machines: Sequence[Machine], consent: Consent) -> None:
    """Roll guests back to their clean `base` snapshot, keeping sign-ins and deploy keys. The caller holds the lock.

    All guests are checked, and the user is asked any questions, before the first guest is rolled back.
    """
    newer = {machine: _check_rollback(deployment, machine, BASE_SNAPSHOT) for machine in machines}
    follow.collect(deployment, [machine.name for machine in machines], notify=False)
    _require_consent(deployment, BASE_SNAPSHOT, newer, consent)
    for machine in machines:
        with carry_over.preserve_credentials(deployment, machine):
            _restore_snapshot(deployment, machine, BASE_SNAPSHOT, newer=newer[machine])


def _find_snapshot(deployment: Deployment, machine: Machine, name: str | None) -> Snapshot:
    if not (taken := list_snapshots(deployment, machine)):
        raise InputError(f"{machine.name} has no snapshot", f"`agentvm rebuild {machine.name}` starts it afresh")
    if not (found := [snapshot for snapshot in taken if name in (None, snapshot.name)]):
        names = ", ".join(snapshot.name for snapshot in taken)
        raise InputError(f"{machine.name} has no snapshot {str(name)[:50]!r}", f"name one of: {names}")
    return found[-1]


def _check_rollback(deployment: Deployment, machine: Machine, name: str) -> list[str]:
    """Raise if rolling back to `name` is certain to fail. Return the newer snapshots that the rollback must delete."""
    _find_snapshot(deployment, machine, name)
    after_rollback.current_payload(deployment, machine)  # Called only to raise if a file to send to the guest is gone.
    # A rollback restarts the guest, and agentvm starts no VM whose firewall differs from the stack file's.
    for each in filter(None, [machine, machine.gateway]):
        if differences := fw.differences(deployment.firewall(each), deployment.vm(each).read_firewall().text):
            raise FailedError(
                f"nothing was changed, as {each.name}'s firewall is not the declared one: {boot.summary(differences)}",
                "run `agentvm up`, and roll back then",
            )
    return deployment.vm(machine).snapshots.blocking_revert(name)


def _require_consent(deployment: Deployment, name: str, newer: Mapping[Machine, list[str]], consent: Consent) -> None:
    """Raise if the rollback would lose work, or delete a guest's `newer` snapshots, without the user's consent."""
    if not consent.force:
        by_name = {guest.name: snapshots for guest, snapshots in newer.items()}
        action = f"rolls {', '.join(by_name)} back to {name}"
        discard.work_inspector(deployment).require_no_loss(list(newer), action, by_name)
    for snapshots in filter(None, newer.values()):
        consent.require_snapshot_deletion(snapshots)


def _restore_snapshot(deployment: Deployment, machine: Machine, name: str, *, newer: Sequence[str]) -> None:
    """Stop the guest, delete the `newer` snapshots, revert its disk, start it and wait for SSH."""
    vm = deployment.vm(machine)
    progress.say(f"Rolling {machine.name} back to {name}.")
    after_rollback.begin(deployment, machine)
    connection.disconnect(deployment.files, deployment.host, machine)
    vm.stop(graceful=False)
    for other in reversed(newer):
        vm.snapshots.delete(other)
        progress.say(f"Deleted the snapshot {other}.")
    vm.snapshots.revert(name)
    after_rollback.reverted(deployment, machine, name)

    def save_memory(stamp: str) -> None:
        if name == BASE_SNAPSHOT and machine.warm and vm.process and vm.process.keep_warm(stamp):
            # The guest's clock stood still while its memory was saved.
            clock.set_now(deployment.ssh(machine, connection.ADMIN))

    power.bring_up(deployment, [machine], before_secrets=save_memory)
    if kind_of(name) == "named":
        _record_contents(deployment, machine, name)


def _record_contents(deployment: Deployment, machine: Machine, snapshot: str) -> None:
    """Record which commits and files a snapshot holds. Call this while the running guest's disk matches the snapshot.

    Once all of those have been fetched to this computer, the snapshot no longer blocks deleting the guest.
    """
    if (keys := discard.work_inspector(deployment).inspect(machine).keys) is not None:
        DiskRecords(deployment.files, deployment.vm(machine)).record_snapshot(snapshot, keys)


def _take_snapshot(deployment: Deployment, machine: Machine, name: str) -> bool:
    """Take the snapshot. Return whether it is consistent: the guest was off, or its file systems were frozen."""
    if not (frozen := deployment.vm(machine).snapshots.take(name)):
        progress.say(f"warning: {machine.name}'s guest agent did not freeze it, so {name} is as after a power cut")
    return frozen


def _timestamped_name(prefix: str, taken: Iterable[str]) -> str:
    """Return PREFIX-<time>. If `taken` has names from the same second, append -N, with N higher than any of theirs."""
    stem = f"{prefix}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    counts = [int(found[1] or 1) for name in taken if (found := re.fullmatch(rf"{stem}(?:-(\d+))?", name))]
    return f"{stem}-{max(counts) + 1}" if counts else stem
