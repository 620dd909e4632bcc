"""Taking a VM's snapshots, and going back to them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from agentvm import progress
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.hosts.proxmox import drives, hardware, repair, storages
from agentvm.hosts.proxmox.agent import Agent
from agentvm.hosts.proxmox.api import ApiError, SlowTaskError
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.vm import Power
from agentvm.spec import Machine

# Proxmox waits an hour for a guest that sits on the freeze. Ending its task would leave the VM locked for good.
TIMEOUT = 300.0

_NOT_FROZEN = re.compile(r"unable to freeze|freezing guest fs failed|fsfreeze-freeze problems|skipping guest file")


def take(vm: NodeVm, name: str) -> bool:
    """Proxmox freezes the file system itself. Where it cannot, it goes on, and says so only in the task's log."""
    with _unlocked(vm):
        agent, running = Agent(vm), vm.power() is Power.RUNNING
        _clear_unfinished(vm)
        answers = running and agent.is_frozen() is not None
        try:
            task = vm.api.post_within(TIMEOUT, f"{vm.path}/snapshot", snapname=name, vmstate=False)
        except SlowTaskError as error:
            raise UnreachableError(
                f"{error.cause}: the guest may be stalling the freeze, and VM {vm.id} is locked meanwhile",
                f"wait for it, or cut the guest off with `qm stop {vm.id} --skiplock` on the node",
            ) from None
    if answers and agent.is_frozen():
        raise FailedError(
            f"{name} was taken, but the guest agent of VM {vm.id} says that its file system is still frozen",
            f"run `qm guest cmd {vm.id} fsfreeze-thaw` on the node, or `agentvm stop` and `agentvm start`",
        )
    return not running or (answers and not any(map(_NOT_FROZEN.search, vm.api.log(task))))


def delete(vm: NodeVm, name: str) -> None:
    with _unlocked(vm):
        vm.api.delete(f"{vm.path}/snapshot/{name}")


def in_the_way(vm: NodeVm, name: str) -> list[str]:
    with _unlocked(vm):
        taken = vm.snapshots()
    repair.refuse_ha(vm)
    if taken[name].get("vmstate"):
        raise InputError(
            f"{name} includes RAM, so Proxmox would start the guest at once, before its firewall is confirmed",
            "choose a snapshot of the disk alone, as `agentvm snapshot` takes them",
        )
    if added := drives.added(vm.api.get(f"{vm.path}/config", snapshot=name)):
        raise InputError(
            f"{name} includes {', '.join(added.values())}, which agentvm did not make and which would be reverted too",
            "choose a snapshot from before that disk was added, or roll back in Proxmox itself",
        )
    if not storages.reverts_only_to_newest(storages.settings(vm.api).get(vm.volume().partition(":")[0], {})):
        return []
    return [other for other, entry in taken.items() if name in entry["ancestors"]]


def revert(vm: NodeVm, name: str) -> None:
    """The old configuration comes back with the disk. Its tags must not: they say whose VM this is."""
    tags = vm.tags()
    with _unlocked(vm):
        _clear_unfinished(vm)  # On ZFS, what is left of a newer one would be in the way.
        attached = [volume for key, volume in drives.added(vm.config()).items() if drives.is_attached(key)]
        vm.api.post(f"{vm.path}/snapshot/{name}/rollback")
    for volume in attached:
        progress.say(f"Detached {volume} from VM {vm.id}, since {name} does not have it. Its data is kept.")
    if vm.tags() != tags:
        vm.retag(tags)


def refit(vm: NodeVm, machine: Machine, owner_tag: str) -> None:
    with _unlocked(vm):
        wanted = hardware.settings(machine)
        del wanted["cpu"], wanted["boot"]  # These depend on the node's version and on the drives. `repair` has them.
        if spare := [key for key in vm.config() if key.startswith("net") and key not in wanted]:
            wanted["delete"] = ",".join(spare)
        vm.configure(**wanted)
        repair.repair(vm, owner_tag)
        if vm.disk_size() < machine.disk:
            vm.grow_disk(machine.disk)


def _clear_unfinished(vm: NodeVm) -> None:
    """With the VM unlocked, no task is at work on them. `force` goes on where the disk never got its snapshot."""
    for name in vm.unfinished_snapshots():
        vm.api.delete(f"{vm.path}/snapshot/{name}", force=True)
        progress.say(f"Removed what was left of the failed snapshot {name} of VM {vm.id}.")


@contextmanager
def _unlocked(vm: NodeVm) -> Iterator[None]:
    vm.await_unlock()
    try:
        yield
    except ApiError as error:
        vm.refuse_lock(f"{error.cause}; ")
        raise
