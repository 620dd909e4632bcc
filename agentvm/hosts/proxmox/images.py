"""The baked image. It is the builder itself, stripped of its NIC and seed and turned into a template."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime

from agentvm.errors import AgentvmError, InputError
from agentvm.hosts.proxmox import hardware, marker, origin, pool, removal, tags
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.witness import ProxmoxWitness
from agentvm.policy import Ruleset
from agentvm.spec import Machine, Recipe, Stack, Template


class ProxmoxImages:
    def __init__(self, connection: Connection, witness: ProxmoxWitness) -> None:
        self._witness = witness
        self._connection = connection

    def builds_base(self, template: Template) -> bool:
        return False

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()  # The image is this stack's alone.

    def find(self, recipe: Recipe) -> str | None:
        """A bake that fails has taken the image's place. The template has the same disk, and spares baking it anew."""
        vm = self._made_from(recipe, tags.IMAGE) or self._made_from(recipe, tags.TEMPLATE)
        return vm.volume() if vm else None

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """Proxmox notes when it makes a VM. The template's time would be that of the last `up` from nothing."""
        image = self._made_from(recipe, tags.IMAGE)
        made = hardware.properties(image.config().get("meta")).get("ctime", "") if image else ""
        return datetime.fromtimestamp(int(made), UTC) if made.isdigit() else None

    @contextmanager
    def builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> Iterator[None]:
        vm = self._node.vm_of(machine)
        self._vacate(vm)
        try:
            self._create(vm, machine, stock, self._node.upload_iso(self._seed_name, seed))
            vm.firewall.write(rules)
            yield
        except BaseException:
            with suppress(AgentvmError):  # The first error is the one to report, and the next bake tidies up.
                self._tidy(vm)
            raise
        self._tidy(vm)

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        vm = self._node.vm_of(machine)
        vm.api.put(f"{vm.path}/config", delete=",".join([*hardware.nics(machine), marker.NIC, hardware.SEED]))
        vm.api.post(f"{vm.path}/template")
        # Last, so that only a finished image is ever found.
        vm.retag([self._node.tag, tags.IMAGE, tags.recipe_tag(recipe.digest)])
        return vm.volume()

    def prune(self, stack: Stack) -> list[str]:
        template = self._node.own(stack.template.id)
        in_use = template.tags() - {tags.TEMPLATE} if template and tags.TEMPLATE in template.tags() else set()
        images = [vm for vm in self._node.own_vms() if tags.IMAGE in vm.tags()]
        unused = [vm for vm in images if not vm.tags() - {tags.IMAGE} <= in_use]
        for vm in unused:
            self._witness.remove()  # It may be a linked clone of this one.
            removal.destroy(vm)
        return [f"VM {vm.id} on {self._node.spec.node}" for vm in unused]

    @property
    def _node(self) -> Node:
        return self._connection.node

    @property
    def _seed_name(self) -> str:
        return f"{self._node.tag}-builder.iso"

    def _made_from(self, recipe: Recipe, role: str) -> NodeVm | None:
        wanted = {role, tags.recipe_tag(recipe.digest)}
        return next((vm for vm in self._node.own_vms() if wanted <= vm.tags() and vm.config().get("template")), None)

    def _vacate(self, vm: NodeVm) -> None:
        """The id may hold an older image, or the builder of an interrupted bake."""
        if not self._node.claim(vm.id, "template.id + 1"):
            return
        if not vm.tags() & {tags.BUILDER, tags.IMAGE}:
            raise InputError(f"template.id + 1: VM {vm.id} is still in other use", "choose another template.id")
        removal.destroy(vm)

    def _create(self, vm: NodeVm, machine: Machine, stock: str | None, seed: str) -> None:
        disk = f"{self._node.spec.disks}:0,import-from={stock},format={self._node.disk_format()}"
        devices = {
            hardware.DISK: f"{disk},{hardware.spelt(hardware.DISK_OPTIONS)},backup=0",
            hardware.SEED: f"{seed},media=cdrom",
            **{key: str(nic) for key, nic in hardware.nics(machine).items()},
        }
        self._node.api.post(
            f"{self._node.path}/qemu",
            vmid=vm.id,
            name=origin.IMAGE_NAME,
            description=self._node.birth_note(vm.id, [self._node.tag, tags.BUILDER]),
            cpu=hardware.CPU,
            cores=machine.cores,
            memory=machine.memory,
            balloon=0,
            ostype=hardware.OS,
            scsihw=hardware.CONTROLLER,
            serial0=hardware.SERIAL,
            boot=f"order={hardware.DISK}",
            **devices,
            **pool.argument(self._node.api),
        )
        vm.settle_tags()
        if (size := vm.disk_size()) > machine.disk:
            raise InputError(f"template.disk: is smaller than the image's own {size} MiB", "make it larger")
        vm.grow_disk(machine.disk)

    def _tidy(self, vm: NodeVm) -> None:
        if {self._node.tag, tags.BUILDER} <= vm.tags():
            removal.destroy(vm)
        self._node.delete_iso(self._seed_name)
