"""The steps for what the Proxmox plugin cannot do or see. Imports are late, so a local stack loads no API client."""

from functools import cached_property
from typing import TYPE_CHECKING

from agentvm.errors import InputError
from agentvm.guest import machine_records
from agentvm.spec import ProxmoxHostSpec
from agentvm.spec import values as v
from agentvm.steps import deleting
from agentvm.steps.step import Drift, Gone, Outputs, Step

if TYPE_CHECKING:
    from agentvm.hosts.proxmox import ProxmoxHost


class ProxmoxStep(Step):
    on: ProxmoxHostSpec

    @cached_property
    def host(self) -> "ProxmoxHost":
        from agentvm.hosts.proxmox import ProxmoxHost

        return ProxmoxHost(self.files, self.on, self.token)


class DatacenterFirewall(ProxmoxStep):
    """Turns the datacenter firewall on. Deleting the step leaves it on, since other VMs may rely on it by then."""

    kind = "DatacenterFirewall"

    def apply(self, before: Outputs | None) -> None:
        from agentvm.hosts.proxmox import installation

        datacenter = self.host.datacenter
        was_on, policy = datacenter.is_on(), datacenter.input_policy()
        datacenter.turn_on()
        if not was_on:
            installation.record_firewall_turned_on(self.files, policy)

    def inspect(self, outputs: Outputs) -> Drift | None:
        return None if self.host.datacenter.is_on() else Drift("the datacenter firewall is off")

    def remove(self, outputs: Outputs) -> None:
        self.host.plugin.report_deletions()  # This step is deleted after every VM, including the template.


class VmInstance(ProxmoxStep):
    """Gives each VM that is created a unique id. The plugin's id is not unique: a new VM reuses the old number.

    The step also sets the VM's firewall options and repairs the rest of its configuration. The plugin treats a missing
    firewall option as correct, and does not see most of a clone's settings.
    """

    kind = "Incarnation"
    replace_on = ("vm",)

    vm: str
    key: str  # The key in the stack file that sets the VM's id, for error messages.
    disk: v.Disk
    purges: bool = True  # True in an earlier release's state, where the plugin purges a VM that it deletes.

    def apply(self, before: Outputs | None) -> Outputs:
        from agentvm.hosts.proxmox import repair, tags

        if not (vm := self.host.node.own_vm_unless_free(int(self.vm), self.key)):
            raise InputError(f"{self.key}: VM {self.vm} no longer exists", "run `agentvm up` again")
        self.host.plugin.report_deletions()
        vm.apply_pending_tags()
        if not vm.firewall.has_required_options():
            vm.firewall.set_required_options()
        repair.repair(vm, self.host.node.tag)
        if self.key == "template.id":  # The baked image has no resource of its own, so the template's step covers it.
            for image in (each for each in self.host.node.own_vms() if tags.IMAGE in each.tags()):
                image.keep_out_of_backups()
        if not before and vm.is_unused():
            vm.firewall.delete_all()
        # The plugin would grow the disk by restarting the guest itself, without confirming the firewall first.
        if vm.disk_size() < self.disk:
            # The file system grows at boot. Stop the VM only if `disk` changed, or no Start step would restart it.
            if before and before["disk"] != self.model_dump()["disk"]:
                vm.stop(graceful=True)
            vm.grow_disk(self.disk)
        return {"uuid": vm.uuid()}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        from agentvm.hosts.proxmox import repair

        # The lookup raises if somebody else's VM has the id, which stops the run before the plugin adopts that VM.
        fix = "run `pulumi state delete --target-dependents URN` with the URN of its VmLegacy, and choose a free id"
        vm = self.host.node.own_vm_unless_free(int(self.vm), self.key, fix)
        if not vm or vm.uuid() != outputs["uuid"]:
            return Gone()
        if not vm.firewall.has_required_options():
            return Drift("the firewall's options were changed")
        if needs := repair.needed_repairs(vm):
            return Drift("; ".join(needs))
        return Drift("the disk is too small") if vm.disk_size() < self.disk else None

    def remove(self, outputs: Outputs) -> None:
        """Raise if the VM must not be deleted. The plugin deletes it next, so this is the last chance."""
        from agentvm.hosts.proxmox import removal

        if (vm := self.host.node.find(int(self.vm))) and vm.uuid() == outputs["uuid"]:
            removal.require_removable(vm)
            if self.purges:
                removal.refuse_purge(vm)
            for machine in (each for each in machine_records.machines(self.files) if each.id == vm.id):
                deleting.before_removing(self.files, self.host, machine)
            removal.expect_deletion(self.files, vm)


class BridgeGuard(ProxmoxStep):
    """A step that only earlier releases declared. It guards the plugin's deletion of the bridge that it made."""

    kind = "BridgeGuard"

    bridge: str
    vlans: tuple[int, ...]

    def apply(self, before: Outputs | None) -> Outputs:
        raise AssertionError("no program declares a BridgeGuard")

    def remove(self, outputs: Outputs) -> None:
        # An unused bridge means a `destroy`, in which the plugin deletes the bridge next. An `up` keeps it.
        if self.host.bridges.has_own(self.bridge) and not self.host.bridges.is_in_use(self.bridge):
            self.host.bridges.refuse_pending_edits()


class OwnBridge(ProxmoxStep):
    """Adds the stack's bridge, or adopts one that the stack made before. Deleting the step leaves the bridge."""

    kind = "OwnBridge"

    bridge: str
    vlans: tuple[int, ...]

    def apply(self, before: Outputs | None) -> None:
        self.host.bridges.ensure(self.bridge, self.vlans)

    def inspect(self, outputs: Outputs) -> Drift | None:
        if self.host.bridges.is_ready(self.bridge, self.vlans):
            return None
        return Drift(f"the bridge {self.bridge} is gone, is down, or lacks a VLAN")


class PoolMembers(ProxmoxStep):
    """Moves the stack's VMs into the pool if they were made before it existed. That includes the baked image."""

    kind = "PoolMembers"

    def apply(self, before: Outputs | None) -> None:
        from agentvm.hosts.proxmox.access import pool

        pool.move_vms_in(self.host.node)

    def inspect(self, outputs: Outputs) -> Drift | None:
        from agentvm.hosts.proxmox.access import pool

        outside = pool.movable_vms(self.host.node)
        return Drift(f"VM {', '.join(map(str, outside))} is not in the pool") if outside else None
