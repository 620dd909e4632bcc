"""The node as one stack sees it: which VMs and files are the stack's, and which networks the node is on."""

import hashlib
import shlex
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import hardware, origin, storages
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.proxmox.neighbours import Neighbours
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.tags import owner_tag, tags_of
from agentvm.hosts.vm import DisplacedError
from agentvm.spec import Machine, ProxmoxHostSpec, Stack, gateway_machine, lasting_machines
from agentvm.text import escaped


def declared_ids(stack: Stack) -> dict[int, str]:
    """Return the VMIDs that a stack uses, each with the key in the stack file that sets it."""
    lasting = {machine.id: id_key(machine) for machine in lasting_machines(stack) if machine.id}
    return {stack.template.id: "template.id", stack.template.builder_id: "template.id + 1"} | lasting


def declared_addresses(stack: Stack) -> dict[IPv4Address, str]:
    """Return the stack's addresses on the user's network, each with the key in the stack file that sets it."""
    declared = {stack.template.address: "template.address"}
    if gateway := gateway_machine(stack):
        return declared | {gateway.address: "network.gateway_address"}
    return declared | {guest.address: f"guests.{name}.address" for name, guest in stack.guests.items()}


def id_key(machine: Machine) -> str:
    return "network.gateway_id" if machine.slots else f"guests.{machine.name}.id"


def id_is_free(api: Api, vmid: int) -> bool:
    """Return whether the VMID is free. This asks `nextid`, since a listing omits guests that the token may not see."""
    try:
        api.get("/cluster/nextid", vmid=vmid)
    except ApiError as error:
        if "already exists" not in error.reason:
            raise
        return False
    return True


def online_node(api: Api, wanted: str | None) -> str:
    """Return the node that --node names, or else the one at the endpoint. Raise if it is not online."""
    online = {member["name"]: member for member in api.get("/cluster/status") if member.get("online")}
    if wanted and wanted not in online:
        raise InputError(f"--node: no node {wanted} is online", f"name one of: {', '.join(sorted(online))}")
    return wanted or str(max(online, key=lambda name: online[name].get("local", 0)))


class Node:
    def __init__(self, api: Api, spec: ProxmoxHostSpec, owner: str) -> None:
        self.api = api
        self.spec = spec
        self.path = f"/nodes/{spec.node}"
        self.tag = owner_tag(owner)  # The names of the stack's files also begin with this.
        self._content_path = f"{self.path}/storage/{spec.files}/content"

    def vm(self, vmid: int) -> NodeVm:
        return NodeVm(self.api, self.spec.node, vmid)

    def vm_of(self, machine: Machine) -> NodeVm:
        """Return the VM at this machine's VMID, without checking that the stack owns it."""
        assert machine.id, "the spec gives every machine on Proxmox an id"
        return self.vm(machine.id)

    def require(self, machine: Machine) -> NodeVm:
        """Return the stack's own VM for this machine, or raise if it has not been made."""
        if not (vm := self.find(machine.id)):
            raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
        return vm

    def origin_note(self, vmid: int) -> str:
        """Return the line that a VM needs in its description to count as this stack's."""
        return origin.note(self.tag, vmid)

    def description_for_new_vm(self, vmid: int, tags: Iterable[str]) -> str:
        """Return a new VM's description. It lists the VM's tags, since the token can set them only after creation."""
        return f"{self.origin_note(vmid)}\n{origin.pending_tags_line(vmid, tags)}"

    def own_vm(self, vmid: int | None) -> NodeVm | None:
        """Return the VM with this VMID if it is on this node and is the stack's. Otherwise return None."""
        return self.vm(vmid) if vmid and self._is_own(vmid, self.vm(vmid).config(), declared=True) else None

    def own_vms(self, *tags: str) -> list[NodeVm]:
        """List the stack's VMs that have these tags. Leave out the admin's clones of them, which have the same tags."""
        return [vm for vm in self.tagged_vms(*tags) if self._is_own(vm.id, vm.config(), declared=False)]

    def tagged_vms(self, *tags: str) -> list[NodeVm]:
        wanted = {self.tag, *tags}
        ids = sorted(int(entry["vmid"]) for entry in self.api.get(f"{self.path}/qemu") if wanted <= tags_of(entry))
        return [self.vm(vmid) for vmid in ids]

    def find(self, vmid: int | None) -> NodeVm | None:
        """Return the stack's VM with this VMID, or None. Raise DisplacedError if the VM was migrated or untagged."""
        if (vm := self.own_vm(vmid)) or not vmid:
            return vm
        listing = self.api.get("/cluster/resources", type="vm")
        if not (holder := next((each for each in listing if each["id"] == f"qemu/{vmid}"), None)):
            return None
        config, is_here = holder, holder["node"] == self.spec.node
        with suppress(ApiError):  # If the VM's node is down, only the listing is available.
            config = NodeVm(self.api, holder["node"], vmid).config()
        label = f"this stack's VM {vmid} ({escaped(str(config.get('name', '')).encode())})"
        is_tagged = self.tag in tags_of(config)
        is_untagged = not is_tagged and origin.has_lost_its_tag(self.tag, vmid, config)
        is_ours = is_untagged or (is_tagged and config is holder) or self._is_own(vmid, config, declared=True)
        if is_ours and not is_here:
            raise DisplacedError(
                "migrated",
                f"{label} has been migrated: it is on {holder['node']}, not on {self.spec.node}",
                f"migrate it back to {self.spec.node}, or put host.node back: a stack stays on its node",
            )
        if is_untagged:
            restored = ";".join(sorted({self.tag, *tags_of(config)}))
            raise DisplacedError(
                "untagged",
                f"{label} has lost its tag, {self.tag}",
                f"run `qm set {vmid} --tags {shlex.quote(restored)}` on the node",
            )
        return None

    def own_vm_unless_free(self, vmid: int, key: str, fix: str = "choose a free id") -> NodeVm | None:
        """Return the stack's VM with this VMID, or None if the VMID is free. Raise if anything else has it."""
        try:
            if (vm := self.own_vm(vmid)) or id_is_free(self.api, vmid) or (vm := self.find(vmid)):
                return vm
        except DisplacedError as error:
            raise InputError(f"{key}: {error.cause}", error.fix) from None
        if self.tag in self.vm(vmid).tags():
            raise InputError(
                f"{key}: the id {vmid} is taken by a copy of one of this stack's VMs",
                f"{fix}; if the stack did make it, put the line `{self.origin_note(vmid)}` first in its Notes",
            )
        raise InputError(
            f"{key}: the id {vmid} is taken by a VM or container that lacks this stack's tag, {self.tag}",
            f"{fix}; if it is this stack's own VM, give it that tag again",
        )

    def disk_format(self) -> str:
        return storages.disk_format(storages.settings(self.api).get(self.spec.disks, {}))

    def own_files(self) -> list[str]:
        volumes = [entry["volid"] for entry in self.api.get(self._content_path)]
        return [volume for volume in volumes if volume.partition("/")[2].startswith(f"{self.tag}-")]

    def seeds_in_use(self) -> set[str]:
        """Return the seed ISOs mounted in the stack's VMs or their clones. A VM cannot start if its ISO is deleted."""
        return {hardware.volume_of(vm.config().get(hardware.SEED, "")) for vm in self.tagged_vms()}

    def delete_file(self, volume: str) -> None:
        self.api.delete(f"{self._content_path}/{volume}")

    def upload_seed(self, role: str, content: bytes) -> str:
        """Upload the seed ISO of the builder or the witness, and return the setting for a CD drive that holds it."""
        name = f"{self.tag}-{role}.iso"
        iso = (name, content, "application/octet-stream")
        # The order of these parameters matters: Proxmox ignores an upload's fields if they arrive out of order.
        checksum = {"checksum-algorithm": "sha256", "checksum": hashlib.sha256(content).hexdigest()}
        self.api.post(f"{self.path}/storage/{self.spec.files}/upload", content="iso", **checksum, filename=iso)
        return f"{self.spec.files}:iso/{name},media=cdrom"

    def delete_seed(self, role: str) -> None:
        for volume in self.own_files():
            if volume.endswith(f"/{self.tag}-{role}.iso"):
                self.delete_file(volume)

    def networks(self) -> list[IPv4Network]:
        """Return the IPv4 networks that the node is on, and the other nodes' addresses."""
        own = [link.get("cidr") for link in self.api.get(f"{self.path}/network")]
        peers = [member.get("ip") for member in self.api.get("/cluster/status")]
        return [IPv4Interface(address).network for address in (*own, *peers) if address and ":" not in address]

    def cluster_addresses(self) -> list[IPv4Address]:
        """Return every node's IPv4 addresses. For a node that is down or hidden, only its cluster address is known."""
        members = [member for member in self.api.get("/cluster/status") if member["type"] == "node"]
        found, neighbours = [member.get("ip") for member in members], Neighbours(self.api)
        for name in [member["name"] for member in members if member.get("online")]:
            try:
                links = neighbours.get(name, "network", is_own=name == self.spec.node)
                found += [link.get("cidr") or link.get("address") for link in links]
            except ApiError:
                if name == self.spec.node:
                    raise
        return sorted({IPv4Interface(address).ip for address in found if address and ":" not in address})

    def _is_own(self, vmid: int, config: Entry, *, declared: bool) -> bool:
        tags = tags_of(config) or origin.pending_tags(vmid, config)
        return self.tag in tags and origin.is_original(vmid, config, declared=declared)
