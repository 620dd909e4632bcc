"""What is on a cluster already. Each thing is read once, and nothing is written."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv4Interface
from typing import Any

from agentvm.hosts.proxmox import storages
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.bridges import has_edits
from agentvm.hosts.proxmox.node import id_is_free
from agentvm.hosts.proxmox.tags import NOBODY, owner_tag, tags_of

Entry = dict[str, Any]


class Survey:
    def __init__(self, api: Api, node: str, owner: str = NOBODY) -> None:
        self.api = api
        self.node = node
        self._owner = owner

    @cached_property
    def members(self) -> list[Entry]:
        """The nodes, and the cluster itself if there is one."""
        return list(self.api.get("/cluster/status"))

    @cached_property
    def status(self) -> Entry:
        return dict(self.api.get(f"/nodes/{self.node}/status"))

    @cached_property
    def storages(self) -> dict[str, Entry]:
        """Each one's settings, with its state on the node."""
        settings = storages.settings(self.api)
        states = self.api.get(f"/nodes/{self.node}/storage")
        return {state["storage"]: settings.get(state["storage"], {}) | state for state in states}

    @cached_property
    def interfaces(self) -> dict[str, Entry]:
        """With any edits that are not yet applied, and without the bridges that the token may not use."""
        return {entry["iface"]: entry for entry in self._network["data"]}

    @cached_property
    def bridges(self) -> dict[str, Entry]:
        """Linux and OVS bridges, and the SDN's vnets, which the plain listing leaves out."""
        return {entry["iface"]: entry for entry in self.api.get(f"/nodes/{self.node}/network", type="any_bridge")}

    @cached_property
    def sees_every_bridge(self) -> bool:
        path = "/sdn/zones/localnetwork"
        held = self.api.get("/access/permissions", path=path).get(path, {})
        # Each privilege's value says whether it propagates, here to the bridges.
        return bool(held.get("SDN.Use") or held.get("SDN.Audit"))

    @property
    def network_is_pending(self) -> bool:
        return has_edits(self._network)

    @cached_property
    def _network(self) -> Entry:
        return self.api.envelope(f"/nodes/{self.node}/network")

    @cached_property
    def guests(self) -> dict[int, Entry]:
        """The cluster's VMs and containers, as far as the token may see them."""
        return {int(entry["vmid"]): entry for entry in self.api.get("/cluster/resources", type="vm")}

    @cached_property
    def ours(self) -> dict[int, Entry]:
        tag = owner_tag(self._owner)
        return {vmid: guest for vmid, guest in self.guests.items() if tag in tags_of(guest)}

    @cached_property
    def configs(self) -> dict[int, Entry]:
        """Of the guests that can be asked: a node may be down, and a guest may have just gone."""
        online = {member["name"] for member in self.members if member.get("online")}
        configs = {}
        for vmid, guest in self.guests.items():
            if guest["node"] in online:
                with suppress(ApiError):
                    configs[vmid] = self.api.get(f"/nodes/{guest['node']}/{guest['id']}/config")
        return configs

    def is_free(self, vmid: int) -> bool:
        return vmid not in self.guests and id_is_free(self.api, vmid)

    def addresses_of(self, vmid: int) -> set[IPv4Address]:
        """What a guest's configuration gives away. One that uses DHCP gives away nothing."""
        config = self.configs.get(vmid, {})
        text = ",".join(str(value) for key, value in config.items() if re.fullmatch(r"(net|ipconfig)\d+", key))
        # Every agentvm stack makes its MAC addresses from its IP addresses: see `Machine.mac`.
        macs = re.findall(r"=02:A6:((?:[0-9A-F]{2}:){3}[0-9A-F]{2})", text.upper())
        spelled = {IPv4Address(bytes.fromhex(mac.replace(":", ""))) for mac in macs}
        return spelled | {address for found in re.findall(r"\bip=([\d.]+)", text) for address in ipv4(found)}

    def holders(self) -> dict[IPv4Address, str]:
        """The addresses that the API knows to be taken, other than by this stack, and who has each."""
        held: dict[IPv4Address, str] = {}
        for vmid, guest in self.guests.items():
            if vmid not in self.ours and not guest.get("template"):
                held |= dict.fromkeys(self.addresses_of(vmid), label(guest))
        for member in self.members:
            held |= dict.fromkeys(ipv4(member.get("ip")), f"the node {member['name']}")
        for name, interface in self.interfaces.items():
            held |= dict.fromkeys(ipv4(interface.get("address")), f"the node {self.node}, on {name}")
            held |= dict.fromkeys(ipv4(interface.get("gateway")), "the node's router")
        return held


def label(guest: Entry) -> str:
    kind = "container" if guest["type"] == "lxc" else "VM"
    return f"{kind} {guest['vmid']} {guest.get('name', '')}".rstrip()


def address_on(interface: Entry) -> IPv4Interface | None:
    try:
        return IPv4Interface(interface.get("cidr", ""))
    except ValueError:
        return None


def gateway_on(interface: Entry) -> IPv4Address | None:
    return next(ipv4(interface.get("gateway")), None)


def ipv4(text: str | None) -> Iterator[IPv4Address]:
    with suppress(ValueError):
        yield IPv4Address(text or "")
