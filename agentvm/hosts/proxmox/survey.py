"""A cached, read-only view of what exists on a cluster, for `init` and `doctor`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv4Interface

from agentvm.hosts.proxmox import storages
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.proxmox.bridges import has_pending_edits
from agentvm.hosts.proxmox.neighbours import Neighbours
from agentvm.hosts.proxmox.node import id_is_free
from agentvm.hosts.proxmox.tags import NOBODY, owner_tag, tags_of


class Survey:
    def __init__(self, api: Api, node: str, owner: str = NOBODY) -> None:
        self.api = api
        self.node = node
        self._owner = owner

    @cached_property
    def members(self) -> list[Entry]:
        """Return an entry for each node, and one for the cluster itself if there is a cluster."""
        return list(self.api.get("/cluster/status"))

    @cached_property
    def status(self) -> Entry:
        return dict(self.api.get(f"/nodes/{self.node}/status"))

    @cached_property
    def storages(self) -> dict[str, Entry]:
        """Return each storage's settings, merged with its state on the node."""
        settings = storages.settings(self.api)
        states = self.api.get(f"/nodes/{self.node}/storage")
        return {state["storage"]: settings.get(state["storage"], {}) | state for state in states}

    @cached_property
    def interfaces(self) -> dict[str, Entry]:
        """Return the node's interfaces, with unapplied edits. Proxmox omits bridges that the token may not use."""
        return {entry["iface"]: entry for entry in self._network["data"]}

    @cached_property
    def bridges(self) -> dict[str, Entry]:
        """Return the Linux and OVS bridges, and the SDN vnets, which `interfaces` lacks."""
        return {entry["iface"]: entry for entry in self.api.get(f"/nodes/{self.node}/network", type="any_bridge")}

    @property
    def gateways(self) -> list[IPv4Address]:
        return list(filter(None, map(gateway_on, self.interfaces.values())))

    @cached_property
    def sees_every_bridge(self) -> bool:
        path = "/sdn/zones/localnetwork"
        held = self.api.get("/access/permissions", path=path).get(path, {})
        # The API maps each held privilege to 1 if the paths below (here, the bridges) inherit it, and to 0 if not.
        return bool(held.get("SDN.Use") or held.get("SDN.Audit"))

    @property
    def network_is_pending(self) -> bool:
        return has_pending_edits(self._network)

    @cached_property
    def _network(self) -> Entry:
        return self.api.get_with_metadata(f"/nodes/{self.node}/network")

    @cached_property
    def guests(self) -> dict[int, Entry]:
        """Return the cluster's VMs and containers that the token may see, by VMID."""
        return {int(entry["vmid"]): entry for entry in self.api.get("/cluster/resources", type="vm")}

    @cached_property
    def own_guests(self) -> dict[int, Entry]:
        tag = owner_tag(self._owner)
        return {vmid: guest for vmid, guest in self.guests.items() if tag in tags_of(guest)}

    @cached_property
    def configs(self) -> dict[int, Entry]:
        """Return each guest's configuration, by VMID. Skip a guest that was just deleted or whose node is down."""
        online = {member["name"] for member in self.members if member.get("online")}
        configs, neighbours = {}, Neighbours(self.api)
        for vmid, guest in self.guests.items():
            if guest["node"] in online:
                with suppress(ApiError):
                    path = f"{guest['id']}/config"
                    configs[vmid] = neighbours.get(guest["node"], path, is_own=vmid in self.own_guests)
        return configs

    def is_free(self, vmid: int) -> bool:
        return vmid not in self.guests and id_is_free(self.api, vmid)

    def addresses_of(self, vmid: int) -> set[IPv4Address]:
        """Return the addresses that a guest's configuration shows. A guest that uses DHCP shows none."""
        config = self.configs.get(vmid, {})
        text = ",".join(str(value) for key, value in config.items() if re.fullmatch(r"(net|ipconfig)\d+", key))
        # Every agentvm stack makes its MAC addresses from its IP addresses: see `Machine.mac`.
        macs = re.findall(r"=02:A6:((?:[0-9A-F]{2}:){3}[0-9A-F]{2})", text.upper())
        from_macs = {IPv4Address(bytes.fromhex(mac.replace(":", ""))) for mac in macs}
        return from_macs | {address for found in re.findall(r"\bip=([\d.]+)", text) for address in parse_ipv4(found)}

    def address_holders(self) -> dict[IPv4Address, str]:
        """Return who holds each address that the API shows to be in use. This stack's own VMs are left out."""
        held: dict[IPv4Address, str] = {}
        for vmid, guest in self.guests.items():
            if vmid not in self.own_guests and not guest.get("template"):
                held |= dict.fromkeys(self.addresses_of(vmid), guest_label(guest))
        for member in self.members:
            held |= dict.fromkeys(parse_ipv4(member.get("ip")), f"the node {member['name']}")
        for name, interface in self.interfaces.items():
            held |= dict.fromkeys(parse_ipv4(interface.get("address")), f"the node {self.node}, on {name}")
            held |= dict.fromkeys(parse_ipv4(interface.get("gateway")), "the node's router")
        return held


def guest_label(guest: Entry) -> str:
    kind = "container" if guest["type"] == "lxc" else "VM"
    return f"{kind} {guest['vmid']} {guest.get('name', '')}".rstrip()


def address_on(interface: Entry) -> IPv4Interface | None:
    try:
        return IPv4Interface(interface.get("cidr", ""))
    except ValueError:
        return None


def gateway_on(interface: Entry) -> IPv4Address | None:
    return next(parse_ipv4(interface.get("gateway")), None)


def parse_ipv4(text: str | None) -> Iterator[IPv4Address]:
    """Yield the address if the text is an IPv4 address, and otherwise nothing."""
    with suppress(ValueError):
        yield IPv4Address(text or "")
