"""Taking, deleting and rolling back to a VM's snapshots."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime

from agentvm import progress, readings
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.hosts.proxmox import guest_agent, hardware, repair, storages
from agentvm.hosts.proxmox.api import SlowTaskError
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.vm import Power
from agentvm.project import computers
from agentvm.spec import Machine

# Seconds to wait for a snapshot. A guest can delay one for an hour, by stalling the freeze of its file system.
# On a timeout the Proxmox task is left running, since killing it would leave the VM locked.
TIMEOUT = 300.0

_NOT_FROZEN = re.compile(r"unable to freeze|freezing guest fs failed|fsfreeze-freeze problems|skipping guest file")


@dataclass(frozen=True)
class ProxmoxSnapshots:
    connection: Connection
    machine: Machine

    @readings.shared()
    def times(self) -> dict[str, datetime]:
        taken = self.connection.node.require(self.machine).snapshots()
        return {name: datetime.fromtimestamp(entry.get("snaptime", 0), UTC) for name, entry in taken.items()}

    def stored_bytes(self) -> int | None:
        vm = self.connection.node.require(self.machine)
        return storages.stored_bytes(vm.api, self.connection.node.path, vm.volume())

    @readings.shared()
    def take(self, name: str) -> bool:
        """Take a snapshot. Return False if the guest was running and its file system was not frozen for it."""
        with self._unlocked_vm() as vm:
            is_running = vm.power() is Power.RUNNING
            _clear_unfinished(vm)
            agent_answers = is_running and guest_agent.is_frozen(vm) is not None
            try:
                task = vm.api.post_with_timeout(TIMEOUT, f"{vm.path}/snapshot", snapname=name, vmstate=False)
            except SlowTaskError as error:
                raise UnreachableError(
                    f"{error.cause}: the guest may be stalling the freeze, and VM {vm.id} is locked meanwhile",
                    f"wait for it, or cut the guest off with `qm stop {vm.id} --skiplock` on the node",
                ) from None
        if agent_answers and guest_agent.is_frozen(vm):
            raise FailedError(
                f"{name} was taken, but the guest agent of VM {vm.id} says that its file system is still frozen",
                f"run `qm guest cmd {vm.id} fsfreeze-thaw` on the node, or `agentvm stop` and `agentvm start`",
            )
        return not is_running or (agent_answers and not any(map(_NOT_FROZEN.search, vm.api.task_log(task))))

    def delete(self, name: str) -> None:
        with self._unlocked_vm() as vm:
            vm.api.delete(f"{vm.path}/snapshot/{name}")

    def blocking_revert(self, name: str) -> list[str]:
        if self.connection.stack.joined and (taken_at := self.times().get(name)):
            computers.require_login_after_restore(
                self.connection.stack, f"{self.machine.name}'s snapshot {name}", taken_at
            )
        with self._unlocked_vm() as vm:
            taken = vm.snapshots()
        repair.refuse_ha(vm)
        if taken[name].get("vmstate"):
            raise InputError(
                f"{name} includes RAM, so Proxmox would start the guest at once, before its firewall is confirmed",
                "choose a snapshot of the disk alone, as `agentvm snapshot` takes them",
            )
        if added := hardware.added_disks(vm.api.get(f"{vm.path}/config", snapshot=name)):
            volumes = ", ".join(added.values())
            raise InputError(
                f"{name} includes {volumes}, which agentvm did not make and which would be reverted too",
                "choose a snapshot from before that disk was added, or roll back in Proxmox itself",
            )
        if not storages.reverts_only_to_newest(storages.settings(vm.api).get(vm.volume().partition(":")[0], {})):
            return []
        return [other for other, entry in taken.items() if name in entry["ancestors"]]

    def revert(self, name: str) -> None:
        """Roll back the VM's disk and configuration, but keep its current tags, which say which stack owns it."""
        with self._unlocked_vm() as vm:
            tags = vm.tags()
            _clear_unfinished(vm)  # On ZFS, the remains of a newer snapshot would block the rollback.
            added = hardware.added_disks(vm.config())
            vm.api.post(f"{vm.path}/snapshot/{name}/rollback")
        for key, volume in added.items():
            if hardware.is_drive_key(key):
                progress.say(f"Detached {volume} from VM {vm.id}, since {name} does not have it. Its data is kept.")
        if vm.tags() != tags:
            vm.retag(tags)

    def _unlocked_vm(self) -> AbstractContextManager[NodeVm]:
        return self.connection.node.require(self.machine).unlocked()


def _clear_unfinished(vm: NodeVm) -> None:
    """Delete an unlocked VM's half-made or half-deleted snapshots. Their disk data may be missing, hence `force`."""
    for name in vm.unfinished_snapshots():
        vm.api.delete(f"{vm.path}/snapshot/{name}", force=True)
        progress.say(f"Removed what was left of the failed snapshot {name} of VM {vm.id}.")
