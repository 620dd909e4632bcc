"""Steps for what Pulumi's Proxmox plugin cannot do. Imports are deferred, so local stacks load no API client."""

from functools import cached_property
from typing import TYPE_CHECKING

from agentvm import readings
from agentvm.errors import InputError
from agentvm.guest import machine_records
from agentvm.spec import ProxmoxHostSpec
from agentvm.spec import values as v
from agentvm.steps import deleting
from agentvm.steps.step import Drift, Gone, Outputs, Step

if TYPE_CHECKING:
    from agentvm.hosts.proxmox.host import ProxmoxHost


class ProxmoxStep(Step):
    on: ProxmoxHostSpec

    @cached_property
    def host(self) -> "ProxmoxHost":
        from agentvm.hosts.proxmox.host import ProxmoxHost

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
        from agentvm.hosts.proxmox import templates

        # Pulumi deletes this step after every VM and the template, so this is a `destroy`'s last chance to clean up.
        self.host.plugin.finish_deletions()
        if not deleting.PROGRAM_RAN.is_set():
            templates.remove_all(self.host.node)


class VmInstance(ProxmoxStep):
    """Gives each new VM a unique id. Pulumi's Proxmox plugin uses the VMID as its id, and a replacement VM reuses that.

    The step also sets the VM's firewall options and repairs its other settings. The plugin cannot, since it treats a
    missing firewall option as correct, and does not see most of a clone's settings.
    """

    kind = "Incarnation"
    replace_on = ("vm",)

    vm: str
    key: str  # The stack file's key that sets this VM's Proxmox VMID, for error messages.
    disk: v.Disk
    purges: bool = True  # Whether deleting the VM also takes its VMID out of backup jobs. Older releases did that.
    retained: bool | None = None  # True for a template that Pulumi leaves on the node, for its linked clones' sake.

    @readings.shared()
    def apply(self, before: Outputs | None) -> Outputs:
        from agentvm.hosts.proxmox import repair, tags, templates

        if not (vm := self.host.node.own_vm_unless_free(int(self.vm), self.key)):
            raise InputError(f"{self.key}: VM {self.vm} no longer exists", "run `agentvm up` again")
        vm.apply_pending_tags()
        if self.key == "template.id":
            templates.put_in_service(self.host.node, vm)
        self.host.plugin.finish_deletions()
        if not vm.firewall.has_required_options():
            vm.firewall.set_required_options()
        repair.repair(vm, self.host.node.tag)
        if self.key == "template.id":  # The VM that stores the baked image has no VmInstance, so handle it here.
            for image in self.host.node.own_vms(tags.IMAGE):
                image.keep_out_of_backups()
        if not before and vm.is_unused():
            vm.firewall.delete_all()
        # Grow the disk here. Pulumi's Proxmox plugin would restart the guest to do so, without checking its firewall.
        if vm.disk_size() < self.disk:
            # A reboot grows the file system. Stop the VM only if `disk` changed, or no Start step would restart it.
            if before and before["disk"] != self.model_dump()["disk"]:
                vm.stop(graceful=True)
            vm.grow_disk(self.disk)
        return {"uuid": vm.uuid()}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        from agentvm.hosts.proxmox import repair

        # If somebody else's VM has this VMID, the lookup raises, so Pulumi stops before it can adopt that VM.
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
        """Raise if the VM must not be deleted. This is the last check before Pulumi's Proxmox plugin deletes it."""
        from agentvm.hosts.proxmox import removal, templates

        with readings.shared():
            if not (vm := self.host.node.find(int(self.vm))) or vm.uuid() != outputs["uuid"]:
                return
            if self.retained:
                templates.retire(vm)
                templates.remove_unneeded(self.host.node)
                return
            removal.require_removable(vm)
            if self.purges:
                removal.refuse_purge(vm)
        for machine in (each for each in machine_records.machines(self.files) if each.id == vm.id):
            deleting.before_removing(self.files, self.host, machine)
        removal.expect_deletion(self.files, vm.id, outputs["uuid"])


class BridgeGuard(ProxmoxStep):
    """A step from older releases. It blocks the bridge's deletion while the node has unapplied network edits."""

    kind = "BridgeGuard"

    bridge: str
    vlans: tuple[int, ...]

    def apply(self, before: Outputs | None) -> Outputs:
        raise AssertionError("no program declares a BridgeGuard")

    def remove(self, outputs: Outputs) -> None:
        # Only a `destroy` goes on to delete the bridge. It differs from an `up` in that no VM uses the bridge by now.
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
    """Adds to the stack's Proxmox pool the VMs made before the pool existed, including the baked image's VM."""

    kind = "PoolMembers"

    def apply(self, before: Outputs | None) -> None:
        from agentvm.hosts.proxmox.access import pool

        pool.move_vms_in(self.host.node)

    def inspect(self, outputs: Outputs) -> Drift | None:
        from agentvm.hosts.proxmox.access import pool

        outside = pool.movable_vms(self.host.node)
        return Drift(f"VM {', '.join(map(str, outside))} is not in the pool") if outside else None
