"""The baked image on Proxmox: the builder VM, with its NIC and seed removed, converted into a Proxmox template.

It outlives `destroy`, but the next bake overwrites it. If that bake fails, the first `up` after a `down` bakes
again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from agentvm import readings
from agentvm.errors import AgentvmError, InputError
from agentvm.hosts.proxmox import hardware, origin, removal, storages, tags, templates
from agentvm.hosts.proxmox.access import pool
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.witness import MARKER_NIC, ProxmoxWitness
from agentvm.policy import Ruleset
from agentvm.spec import Machine, Recipe, Stack


class ProxmoxImages:
    buildable_base = None
    bake_lock = None

    def __init__(self, connection: Connection, witness: ProxmoxWitness) -> None:
        self._witness = witness
        self._connection = connection

    @readings.shared()
    def find(self, recipe: Recipe) -> str | None:
        """Return the baked image's volume. If a failed rebuild deleted the image, return the template VM's copy."""
        vm = self._find_by_recipe(recipe, tags.IMAGE) or self._find_by_recipe(recipe, tags.TEMPLATE)
        return vm.volume() if vm else None

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """Return when the image VM was created. The template VM's date could be later, since `up` may recreate it."""
        image = self._find_by_recipe(recipe, tags.IMAGE)
        made = hardware.parse_properties(image.config().get("meta")).get("ctime", "") if image else ""
        return datetime.fromtimestamp(int(made), UTC) if made.isdigit() else None

    @contextmanager
    def temporary_builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> Iterator[None]:
        vm = self._node.vm_of(machine)
        self._free_builder_id(vm)
        try:
            self._create_builder(vm, machine, stock, self._node.upload_seed(tags.BUILDER, seed))
            vm.firewall.write(rules)
            yield
        except BaseException:
            with suppress(AgentvmError):  # The original error is the one to report. The next bake cleans up.
                self._remove_builder_and_seed(vm)
            raise
        self._remove_builder_and_seed(vm)

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        vm = self._node.vm_of(machine)
        vm.configure(delete=",".join([*hardware.nics(machine), MARKER_NIC, hardware.SEED]))
        vm.api.post(f"{vm.path}/template")
        # The tags are set last, so that only a finished image is ever found.
        vm.retag([self._node.tag, tags.IMAGE, tags.recipe_tag(recipe.digest)])
        return vm.volume()

    def unused(self, stack: Stack) -> dict[str, int | None]:
        return {self._name(vm): self._stored_bytes(vm) for vm in self._unused_vms()}

    def prune(self, stack: Stack) -> list[str]:
        for vm in (unused := self._unused_vms()):
            self._witness.remove()  # The witness may be a linked clone of this image.
            removal.destroy(vm)
        return [self._name(vm) for vm in unused]

    def _unused_vms(self) -> list[NodeVm]:
        in_use = {tag for template in templates.in_service(self._node) for tag in template.tags()}
        images = [vm for vm in self._node.own_vms() if tags.IMAGE in vm.tags()]
        return [vm for vm in images if not vm.tags() - {tags.IMAGE} <= in_use]

    def _stored_bytes(self, vm: NodeVm) -> int | None:
        return storages.stored_bytes(vm.api, self._node.path, vm.volume()) if hardware.DISK in vm.config() else None

    def _name(self, vm: NodeVm) -> str:
        return f"VM {vm.id} on {self._node.spec.node}"

    @property
    def _node(self) -> Node:
        return self._connection.node

    def _find_by_recipe(self, recipe: Recipe, role: str) -> NodeVm | None:
        found = (vm for vm in self._node.own_vms(role, tags.recipe_tag(recipe.digest)) if vm.config().get("template"))
        return next((vm for vm in found if not templates.is_retired(vm)), None)  # A retired one may go at any time.

    def _free_builder_id(self, vm: NodeVm) -> None:
        """Free the builder's VMID by deleting the stack's older image, or the builder of an interrupted bake."""
        if not self._node.own_vm_unless_free(vm.id, "template.id + 1"):
            return
        if not vm.tags() & {tags.BUILDER, tags.IMAGE}:
            raise InputError(f"template.id + 1: VM {vm.id} is another VM of this stack", "choose another template.id")
        removal.destroy(vm)

    def _create_builder(self, vm: NodeVm, machine: Machine, stock: str | None, seed_drive: str) -> None:
        disk = f"{self._node.spec.disks}:0,import-from={stock},format={self._node.disk_format()}"
        settings = hardware.settings(machine) | {
            "name": origin.IMAGE_NAME,
            "description": self._node.description_for_new_vm(vm.id, [self._node.tag, tags.BUILDER]),
            hardware.DISK: f"{disk},{hardware.format_properties(hardware.DISK_OPTIONS)},backup=0",
            hardware.SEED: seed_drive,
        }
        del settings["agent"]  # The builder runs no guest agent.
        vm.api.post(f"{self._node.path}/qemu", vmid=vm.id, pool=pool.usable_name(vm.api), **settings)
        vm.apply_pending_tags()
        if (size := vm.disk_size()) > machine.disk:
            raise InputError(f"template.disk: is smaller than the image's own {size} MiB", f"write {size}MiB or more")
        vm.grow_disk(machine.disk)

    def _remove_builder_and_seed(self, vm: NodeVm) -> None:
        if {self._node.tag, tags.BUILDER} <= vm.tags():
            removal.destroy(vm)
        self._node.delete_seed(tags.BUILDER)
