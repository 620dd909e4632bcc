"""Taking a VM's snapshots, and going back to them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from agentvm import progress
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.hosts.protocol import Power
from agentvm.hosts.proxmox import hardware, storages
from agentvm.hosts.proxmox.agent import Agent
from agentvm.hosts.proxmox.api import ApiError, SlowTaskError
from agentvm.hosts.proxmox.vm import Vm
from agentvm.spec import Machine

# Proxmox waits an hour for a guest that sits on the freeze. Ending its task would leave the VM locked for good.
TIMEOUT = 300.0

_NOT_FROZEN = re.compile(r"unable to freeze|freezing guest fs failed|fsfreeze-freeze problems|skipping guest file")


def take(vm: Vm, name: str) -> bool:
    """Proxmox freezes the file system itself. Where it cannot, it goes on, and says so only in the task's log."""
    agent, running = Agent(vm), vm.power() is Power.RUNNING
    with _unlocked(vm):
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


def delete(vm: Vm, name: str) -> None:
    with _unlocked(vm):
        vm.api.delete(f"{vm.path}/snapshot/{name}")


def in_the_way(vm: Vm, name: str) -> list[str]:
    with _unlocked(vm):
        taken = vm.snapshots()
    if taken[name].get("vmstate"):
        raise InputError(
            f"{name} includes RAM, so Proxmox would start the guest at once, before its firewall is confirmed",
            "choose a snapshot of the disk alone, as `agentvm snapshot` takes them",
        )
    if taken[name].get("snapstate"):
        raise InputError(f"{name} is incomplete", f"choose another, and run `agentvm snapshot --delete {name}`")
    if not storages.reverts_only_to_newest(storages.settings(vm.api).get(vm.volume().partition(":")[0], {})):
        return []
    return [other for other, entry in taken.items() if name in entry["ancestors"]]


def revert(vm: Vm, name: str) -> None:
    """The old configuration comes back with the disk. Its tags must not: they say whose VM this is."""
    tags = vm.tags()
    with _unlocked(vm):
        vm.api.post(f"{vm.path}/snapshot/{name}/rollback")
    if vm.tags() != tags:
        vm.retag(tags)


def refit(vm: Vm, machine: Machine) -> None:
    with _unlocked(vm):
        wanted = hardware.settings(machine)
        if spare := [key for key in vm.config() if key.startswith("net") and key not in wanted]:
            wanted["delete"] = ",".join(spare)
        vm.api.put(f"{vm.path}/config", **wanted)
        vm.drop_shares()
        if vm.disk_size() < machine.disk:
            vm.grow_disk(machine.disk)


@contextmanager
def _unlocked(vm: Vm) -> Iterator[None]:
    """A task outlives a command that was killed. One that fails at the disk leaves a lock that only root can lift."""
    if lock := vm.config().get("lock"):
        progress.say(f"VM {vm.id} is locked ({lock}); waiting for its tasks.")
        vm.await_tasks(TIMEOUT)
        _refuse_lock(vm, "")
    try:
        yield
    except ApiError as error:
        _refuse_lock(vm, f"{error.cause}; ")
        raise


def _refuse_lock(vm: Vm, why: str) -> None:
    if lock := vm.config().get("lock"):
        again = "roll back again: its disk may be half reverted" if lock == "rollback" else "try again"
        raise FailedError(
            f"{why}VM {vm.id} is locked ({lock})",
            f"see the node's task log; once no task runs, run `qm unlock {vm.id}` there, and {again}",
        ) from None
