"""The witness VM. Like the baked image it is made when it is needed, and is not in Pulumi's state."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel, ValidationError

from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.hosts.proxmox import halts, hardware, marker, pool, removal, tags
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.origin import FIRST_WITNESS_ID, WITNESS_NAME
from agentvm.hosts.witness import Diagnosis, Keys
from agentvm.policy import Ruleset
from agentvm.spec import Machine, Stack, builder_machine

_IDS = 100_000_000


def witness_id(node: Node) -> int:
    """Far above the ids that people choose, and the same on each of the stack's computers."""
    return FIRST_WITNESS_ID + int.from_bytes(hashlib.sha256(node.tag.encode()).digest()[:8]) % _IDS


class _Note(BaseModel):
    """The VM's description, from which any of the stack's computers learns how to log in."""

    about: str = "agentvm asks this VM whether the node applies its firewall. If it is deleted, another is made."
    link: str
    keys: Keys


def note(machine: Machine, keys: Keys) -> str:
    return _Note(link=_link(machine), keys=keys).model_dump_json()


class ProxmoxWitness:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def machine(self, stack: Stack) -> Machine:
        """It has the builder's address, and makes way for each bake."""
        own = {"name": WITNESS_NAME, "id": witness_id(self._node), "cores": 1, "memory": 512}
        return builder_machine(stack).model_copy(update=own)

    def keys(self, machine: Machine, stack: Stack) -> Keys | None:
        if not (vm := self._node.own(machine.id)):
            return None
        try:
            noted = _Note.model_validate_json(vm.config().get("description", ""))
        except ValidationError:
            return None
        source = self._source(stack)
        is_outdated = source and tags.recipe_of(source.tags()) != tags.recipe_of(vm.tags())
        return None if is_outdated or noted.link != _link(machine) else noted.keys

    @contextmanager
    def making(self, machine: Machine, stack: Stack, seed: bytes, keys: Keys) -> Iterator[None]:
        if (builder := self._node.own(stack.template.builder_id)) and tags.BUILDER in builder.tags():
            raise UnreachableError(
                "the witness cannot be asked during a bake, since the builder has its address",
                "wait for the bake; if it was interrupted, run `agentvm up`",
            )
        if not (source := self._source(stack)):
            raise FailedError("there is no template to make the witness from", "run `agentvm up`")
        self.remove()
        vm = self._node.vm_of(machine)
        try:
            self._create(vm, machine, source, seed)
            yield
            # The seed has the private host key, which others can read there.
            vm.configure(description=note(machine, keys), **{hardware.SEED: "none,media=cdrom"})
        except BaseException:
            with suppress(AgentvmError):  # The first error is the one to report.
                self.remove()
            raise
        self._node.delete_iso(self._seed_name)

    def marker(self, machine: Machine) -> int | None:
        return marker.stored(vm) if (vm := self._node.own(machine.id)) else None

    def mark(self, machine: Machine, rules: Ruleset) -> None:
        marker.write(self._node.vm_of(machine), machine, rules)

    def diagnose(self) -> Diagnosis:
        return halts.diagnose(self._node.api, self._node.spec)

    def stop(self) -> None:
        if vm := self._node.own(witness_id(self._node)):
            vm.stop(graceful=True)

    def remove(self) -> None:
        if vm := self._node.own(witness_id(self._node)):
            removal.destroy(vm)
        self._node.delete_iso(self._seed_name)

    @property
    def _node(self) -> Node:
        return self._connection.node

    @property
    def _seed_name(self) -> str:
        return f"{self._node.tag}-witness.iso"

    def _source(self, stack: Stack) -> NodeVm | None:
        """The baked image, or the template if a bake that failed has taken the image's place."""
        for vmid, role in ((stack.template.builder_id, tags.IMAGE), (stack.template.id, tags.TEMPLATE)):
            if (vm := self._node.own(vmid)) and role in vm.tags():
                return vm
        return None

    def _create(self, vm: NodeVm, machine: Machine, source: NodeVm, seed: bytes) -> None:
        # A linked clone copies nothing. One of the template would keep Pulumi from replacing that.
        links = tags.IMAGE in source.tags() and vm.api.get(f"{source.path}/feature", feature="clone")["hasFeature"]
        vm.api.post(f"{source.path}/clone", newid=vm.id, name=WITNESS_NAME, full=not links, **pool.argument(vm.api))
        vm.retag(vm.tags() - {tags.IMAGE, tags.TEMPLATE, tags.UNUSED} | {tags.WITNESS})
        drive = f"{self._node.upload_iso(self._seed_name, seed)},media=cdrom"
        vm.configure(**{hardware.SEED: drive})
        vm.configure(**hardware.settings(machine))


def _link(machine: Machine) -> str:
    """All that its seed and its NICs were made from."""
    return f"{machine.address}/{machine.subnet.prefixlen} via {machine.router} on {machine.bridge}.{machine.vlan or 0}"
