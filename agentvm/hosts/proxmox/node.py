"""The node as one stack sees it: which VMs are its own, and which are not."""

import hashlib
import io
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import newborn, origin, storages
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.tags import owner_tag, tags_of
from agentvm.hosts.vm import DisplacedError
from agentvm.spec import Machine, ProxmoxHostSpec, Stack, gateway_machine, lasting_machines
from agentvm.text import escaped


def declared_ids(stack: Stack) -> dict[int, str]:
    """The VM ids that a stack uses, each with the key that sets it."""
    lasting = {machine.id: id_key(machine) for machine in lasting_machines(stack) if machine.id}
    return {stack.template.id: "template.id", stack.template.builder_id: "template.id + 1"} | lasting


def declared_addresses(stack: Stack) -> dict[IPv4Address, str]:
    """The addresses that a stack takes on the owner's network, each with the key that sets it."""
    declared = {stack.template.address: "template.address"}
    if gateway := gateway_machine(stack):
        return declared | {gateway.address: "network.gateway_address"}
    return declared | {guest.address: f"guests.{name}.address" for name, guest in stack.guests.items()}


def id_key(machine: Machine) -> str:
    return "network.gateway_id" if machine.slots else f"guests.{machine.name}.id"


def id_is_free(api: Api, vmid: int) -> bool:
    """A listing would leave out the VMs that the token may not see."""
    try:
        api.get("/cluster/nextid", vmid=vmid)
    except ApiError as error:
        if "already exists" not in error.reason:
            raise
        return False
    return True


def online_node(api: Api, wanted: str | None) -> str:
    """The one that --node asks for, else the one that answers at the endpoint."""
    online = {member["name"]: member for member in api.get("/cluster/status") if member.get("online")}
    if wanted and wanted not in online:
        raise InputError(f"--node: no node {wanted} is online", f"name one of: {', '.join(sorted(online))}")
    return wanted or str(max(online, key=lambda name: online[name].get("local", 0)))


class Node:
    def __init__(self, api: Api, spec: ProxmoxHostSpec, owner: str) -> None:
        self.api = api
        self.spec = spec
        self.path = f"/nodes/{spec.node}"
        self.tag = owner_tag(owner)  # Also begins the names of the stack's files.

    def vm(self, vmid: int) -> NodeVm:
        return NodeVm(self.api, self.spec.node, vmid)

    def vm_of(self, machine: Machine) -> NodeVm:
        """Return whatever VM has this machine's id, without checking whose it is."""
        assert machine.id, "the spec gives every machine on Proxmox an id"
        return self.vm(machine.id)

    def require(self, machine: Machine) -> NodeVm:
        """Return the stack's own VM for this machine, or raise if it has not been made."""
        if not (vm := self.find(machine.id)):
            raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
        return vm

    def note(self, vmid: int) -> str:
        """Return the description that a VM must be made with, if it is to count as this stack's."""
        return origin.note(self.tag, vmid)

    def birth_note(self, vmid: int, tags: Iterable[str]) -> str:
        """Return the description for a VM that is created, and so can get its tags only afterwards."""
        return f"{self.note(vmid)}\n{newborn.promise(vmid, tags)}"

    def own(self, vmid: int | None) -> NodeVm | None:
        return self.vm(vmid) if vmid and self._is_own(vmid, self.vm(vmid).config(), declared=True) else None

    def own_vms(self) -> list[NodeVm]:
        """Without the owner's copies of them, which have the same tags."""
        return [vm for vm in self.tagged_vms() if self._is_own(vm.id, vm.config(), declared=False)]

    def tagged_vms(self) -> list[NodeVm]:
        ids = sorted(int(entry["vmid"]) for entry in self.api.get(f"{self.path}/qemu") if self.tag in tags_of(entry))
        return [self.vm(vmid) for vmid in ids]

    def find(self, vmid: int | None) -> NodeVm | None:
        """As `own`, but a VM of ours that was migrated or has lost its tag is an error, and never just missing."""
        if (vm := self.own(vmid)) or not vmid:
            return vm
        listing = self.api.get("/cluster/resources", type="vm")
        if not (holder := next((each for each in listing if each["id"] == f"qemu/{vmid}"), None)):
            return None
        config, is_here = holder, holder["node"] == self.spec.node
        with suppress(ApiError):  # Its node may be down, and then the listing is all there is.
            config = NodeVm(self.api, holder["node"], vmid).config()
        label = f"this stack's VM {vmid} ({escaped(str(config.get('name', '')).encode())})"
        is_tagged = self.tag in tags_of(config)
        is_untagged = not is_tagged and origin.has_lost_its_tag(self.tag, vmid, config)
        if not is_here and (
            is_untagged or (is_tagged and config is holder) or self._is_own(vmid, config, declared=True)
        ):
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

    def claim(self, vmid: int, key: str, way_out: str = "choose a free id") -> NodeVm | None:
        """This stack's VM of that id, or None where the id is free. Anybody else's is refused."""
        try:
            if (vm := self.own(vmid)) or id_is_free(self.api, vmid) or (vm := self.find(vmid)):
                return vm
        except DisplacedError as error:
            raise InputError(f"{key}: {error.cause}", error.fix) from None
        if self.tag in self.vm(vmid).tags():
            raise InputError(
                f"{key}: the id {vmid} is taken by a copy of one of this stack's VMs",
                f"{way_out}; if the stack did make it, put the line `{self.note(vmid)}` first in its Notes",
            )
        raise InputError(
            f"{key}: the id {vmid} is taken by a VM or container that lacks this stack's tag, {self.tag}",
            f"{way_out}; if it is this stack's own VM, give it that tag again",
        )

    def disk_format(self) -> str:
        return storages.disk_format(storages.settings(self.api).get(self.spec.disks, {}))

    def own_files(self) -> list[str]:
        volumes = [entry["volid"] for entry in self.api.get(self._content)]
        return [volume for volume in volumes if volume.partition("/")[2].startswith(f"{self.tag}-")]

    def delete_file(self, volume: str) -> None:
        self.api.delete(f"{self._content}/{volume}")

    def upload_iso(self, name: str, content: bytes) -> str:
        """Returns its volume."""
        iso = io.BytesIO(content)
        iso.name = name
        # Proxmox reads the form's fields in one order only, and loses any that come early.
        checksum = {"checksum-algorithm": "sha256", "checksum": hashlib.sha256(content).hexdigest()}
        self.api.post(f"{self.path}/storage/{self.spec.files}/upload", content="iso", **checksum, filename=iso)
        return f"{self.spec.files}:iso/{name}"

    def delete_iso(self, name: str) -> None:
        for volume in self.own_files():
            if volume.endswith(f"/{name}"):
                self.delete_file(volume)

    def networks(self) -> list[IPv4Network]:
        """Those that the node is on, and the other nodes' addresses."""
        own = [link.get("cidr") for link in self.api.get(f"{self.path}/network")]
        peers = [member.get("ip") for member in self.api.get("/cluster/status")]
        return [IPv4Interface(address).network for address in (*own, *peers) if address and ":" not in address]

    def cluster_addresses(self) -> list[IPv4Address]:
        """Every node's. Of one that is down, or hidden from the token, only its address in the cluster is known."""
        members = [member for member in self.api.get("/cluster/status") if member["type"] == "node"]
        found = [member.get("ip") for member in members]
        for name in [member["name"] for member in members if member.get("online")]:
            try:
                found += [link.get("cidr") or link.get("address") for link in self.api.get(f"/nodes/{name}/network")]
            except ApiError:
                if name == self.spec.node:
                    raise
        return sorted({IPv4Interface(address).ip for address in found if address and ":" not in address})

    def _is_own(self, vmid: int, config: Mapping[str, Any], *, declared: bool) -> bool:
        tags = tags_of(config) or newborn.promised_tags(vmid, config)
        return self.tag in tags and origin.is_original(vmid, config, declared=declared)

    @property
    def _content(self) -> str:
        return f"{self.path}/storage/{self.spec.files}/content"
