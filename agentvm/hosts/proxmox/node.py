"""The node as one stack sees it: which VMs are its own, and which are not."""

from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from agentvm.errors import InputError
from agentvm.hosts.proxmox import storages
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.tags import owner_tag, tags_of
from agentvm.hosts.proxmox.vm import Vm
from agentvm.spec import Machine, ProxmoxHostSpec, Stack, gateway_machine, lasting_machines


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

    def vm(self, vmid: int) -> Vm:
        return Vm(self.api, self.spec.node, vmid)

    def own(self, vmid: int | None) -> Vm | None:
        return self.vm(vmid) if vmid and self.tag in self.vm(vmid).tags() else None

    def own_vms(self) -> list[Vm]:
        ids = sorted(int(entry["vmid"]) for entry in self.api.get(f"{self.path}/qemu") if self.tag in tags_of(entry))
        return [self.vm(vmid) for vmid in ids]

    def claim(self, vmid: int, key: str, way_out: str = "choose a free id") -> Vm | None:
        """This stack's VM of that id, or None where the id is free. Anybody else's is refused."""
        if (vm := self.own(vmid)) or id_is_free(self.api, vmid):
            return vm
        listing = self.api.get("/cluster/resources", type="vm")
        holder: dict[str, Any] = next((entry for entry in listing if entry["vmid"] == vmid), {})
        if self.tag in tags_of(holder):
            raise InputError(
                f"{key}: this stack's VM {vmid} is on {holder['node']}, not on {self.spec.node}",
                "migrate it back, or put host.node back: a stack stays on its node",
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

    @property
    def _content(self) -> str:
        return f"{self.path}/storage/{self.spec.files}/content"
