"""What the Proxmox plugin cannot do, or cannot see."""

from functools import cached_property
from typing import TYPE_CHECKING

from agentvm.errors import InputError
from agentvm.guest import made
from agentvm.spec import ProxmoxHostSpec
from agentvm.spec import values as v
from agentvm.steps import deleting
from agentvm.steps.step import Drift, Gone, Outputs, Step

if TYPE_CHECKING:
    from agentvm.hosts.proxmox import ProxmoxHost
    from agentvm.hosts.proxmox.node_vm import NodeVm


class ProxmoxStep(Step):
    on: ProxmoxHostSpec

    @cached_property
    def host(self) -> "ProxmoxHost":
        from agentvm.hosts.proxmox import ProxmoxHost  # A local stack need not load the API client.

        return ProxmoxHost(self.files, self.on, self.token)


class DatacenterFirewall(ProxmoxStep):
    """Removing it leaves the firewall on: by then others may rely on it."""

    kind = "DatacenterFirewall"

    def apply(self, before: Outputs | None) -> Outputs:
        from agentvm.hosts.proxmox import installation

        datacenter = self.host.datacenter
        was_on, policy = datacenter.is_on(), datacenter.input_policy()
        datacenter.turn_on()
        if not was_on:
            installation.note_switch(self.files, policy)
        return {}

    def inspect(self, outputs: Outputs) -> Drift | None:
        return None if self.host.datacenter.is_on() else Drift("the datacenter firewall is off")

    def remove(self, outputs: Outputs) -> None:
        self.host.plugin.report_deletions()  # Every VM has gone by now, the template too.


class Incarnation(ProxmoxStep):
    """Lives exactly as long as one VM, which the plugin's id does not: a new VM has the old one's number.

    It also closes the VM's firewall, since the plugin takes an option that is absent for one that is right, and puts
    right the rest of the VM's configuration, most of which the plugin does not see on a clone.
    """

    kind = "Incarnation"
    replace_on = ("vm",)

    vm: str
    key: str  # Where the stack sets the id.
    disk: v.Disk
    purges: bool = True  # Whether the state has the plugin delete the VM with a purge, as it once did.

    def apply(self, before: Outputs | None) -> Outputs:
        from agentvm.hosts.proxmox import repair

        if not (vm := self.host.node.claim(int(self.vm), self.key)):
            raise InputError(f"{self.key}: VM {self.vm} has gone", "run `agentvm up` again")
        self.host.plugin.report_deletions()
        vm.settle_tags()
        if not vm.firewall.is_closed():
            vm.firewall.close()
        repair.repair(vm, self.host.node.tag)
        for image in self._images():
            image.keep_out_of_backups()
        if not before and vm.is_unused():
            vm.firewall.empty()
        # The plugin can grow a disk along with other changes only by restarting the guest itself, unconfirmed.
        if vm.disk_size() < self.disk:
            # The file system grows as the guest boots. Only a change in the stack brings the start step along.
            if before and before["disk"] != self.model_dump()["disk"]:
                vm.stop(graceful=True)
            vm.grow_disk(self.disk)
        return {"uuid": vm.uuid()}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        from agentvm.hosts.proxmox import repair

        # The refusal stops the whole run: the plugin would take any VM of this number for its own.
        way_out = "forget ours with `pulumi state delete --target-dependents URN` (its VmLegacy), and choose a free id"
        vm = self.host.node.claim(int(self.vm), self.key, way_out)
        if not vm or vm.uuid() != outputs["uuid"]:
            return Gone()
        if not vm.firewall.is_closed():
            return Drift("the firewall's options were changed")
        if needs := repair.needs(vm):
            return Drift("; ".join(needs))
        return Drift("the disk is too small") if vm.disk_size() < self.disk else None

    def remove(self, outputs: Outputs) -> None:
        """Pulumi deletes the VM next, so this is the last chance to refuse."""
        from agentvm.hosts.proxmox import deletions, removal

        if (vm := self.host.node.find(int(self.vm))) and vm.uuid() == outputs["uuid"]:
            removal.require_removable(vm)
            if self.purges:
                removal.refuse_purge(vm)
            for machine in (each for each in made.machines(self.files) if each.id == vm.id):
                deleting.before_removing(self.files, self.host, machine)
            deletions.expect(self.files, vm)

    def _images(self) -> list["NodeVm"]:
        """The baked image is no resource, so the template's step looks after it."""
        from agentvm.hosts.proxmox import tags

        return [vm for vm in self.host.node.own_vms() if tags.IMAGE in vm.tags()] if self.key == "template.id" else []


class BridgeGuard(ProxmoxStep):
    """Is only in the state of earlier releases, on both sides of a bridge that the plugin made and would remove."""

    kind = "BridgeGuard"

    bridge: str
    vlans: tuple[int, ...]

    def apply(self, before: Outputs | None) -> Outputs:
        raise AssertionError("no program declares it any more")

    def remove(self, outputs: Outputs) -> None:
        # `destroy` has removed the VMs by now, and goes on to the bridge. `up` keeps both.
        if self.host.bridges.claim(self.bridge) and not self.host.bridges.is_in_use(self.bridge):
            self.host.bridges.refuse_pending_edits()
