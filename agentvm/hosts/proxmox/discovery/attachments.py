"""The networks that a VM on the node could join, as far as the node's configuration shows them.

Proxmox does not list the interfaces in /etc/network/interfaces.d/, nor a vnet that the token may not audit or use.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from agentvm.hosts.proxmox.api import Entry
from agentvm.hosts.proxmox.survey import Survey, address_on
from agentvm.hosts.proxmox.tags import owner_tag

UNTAGGED = 0

# Only these ranges count as the user's own. Any other, even carrier-grade NAT's, may be a hosting provider's.
_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))
_NAT_RULE = re.compile(r"\b(masquerade|snat)\b", re.IGNORECASE)
_RULE_SOURCE = re.compile(r"(?:-s|--source|saddr)\s+['\"]?([\d./]+)")


def is_private(subnet: IPv4Network) -> bool:
    return any(subnet.subnet_of(private) for private in _PRIVATE)


@dataclass(frozen=True)
class Bridge:
    name: str
    is_vnet: bool
    is_up: bool
    is_vlan_aware: bool
    ports: tuple[str, ...]  # The interfaces that lead off the node. Proxmox lists none for a vnet.
    comment: str

    @property
    def is_portless(self) -> bool:
        return not self.ports and not self.is_vnet


@dataclass(frozen=True)
class Attachment:
    """A network that a VM could join (a bridge, or one VLAN of it), with the node's own IP settings on that network."""

    bridge: Bridge
    vlan: int = UNTAGGED
    node_address: IPv4Interface | None = None
    gateway: IPv4Address | None = None  # The node's default router, if it is on this network.
    dhcp: bool = False
    masquerades: bool = False

    @property
    def subnet(self) -> IPv4Network | None:
        """Return the subnet of the node's address on this network, or None unless it is a usable size, /8 to /29."""
        address = self.node_address
        return address.network if address and 8 <= address.network.prefixlen <= 29 else None

    @property
    def is_behind_node(self) -> bool:
        """Return whether the node itself is this network's router."""
        return bool(self.subnet) and not self.gateway and (self.masquerades or self.bridge.is_portless)

    @property
    def router(self) -> IPv4Address | None:
        return self.node_address.ip if self.node_address and self.is_behind_node else self.gateway

    @property
    def may_belong_to_provider(self) -> bool:
        """Return whether this may be a hosting provider's network: the node's subnet is public or not /8 to /29."""
        return bool(self.node_address and not (self.subnet and is_private(self.subnet)))

    @property
    def fault(self) -> str | None:
        """Return what must change on the node before a VM can use this network, if anything."""
        if not self.bridge.is_up:
            return f"{self.bridge.name} is not up"
        if self.vlan and not self.bridge.is_vlan_aware:
            return f"{self.bridge.name} is not VLAN-aware"
        return None

    def __str__(self) -> str:
        facts = [f"VLAN {self.vlan}"] if self.vlan else []
        if not self.node_address:
            facts.append("the node uses DHCP" if self.dhcp else "the node has no IPv4 address")
        elif not self.subnet:
            facts.append(f"the node is {self.node_address}, which is no subnet for VMs")
        else:
            facts.append(f"the node is {self.node_address}" + (" (not private)" if self.may_belong_to_provider else ""))
            facts.append("and the router" if self.is_behind_node else f"router {self.gateway or 'not known'}")
        return ", ".join(filter(None, [*facts, self.fault]))


def list_all(cluster: Survey) -> list[Attachment]:
    """Return the networks on each bridge that the token sees, except on the bridges that agentvm made for gateways."""
    masqueraded = list(_masqueraded_subnets(cluster))
    attachments = []
    for name, entry in sorted(cluster.bridges.items()):
        bridge = _parse_bridge(entry, cluster)
        if bridge.is_portless and bridge.comment.startswith(owner_tag("")):
            continue
        found = []
        for vlan, interface in _interfaces_on(name, cluster):
            address, dhcp = address_on(interface), interface.get("method") == "dhcp"
            if address or dhcp:
                gateway = next((each for each in cluster.gateways if address and each in address.network), None)
                masquerades = bool(address and any(address.network.subnet_of(source) for source in masqueraded))
                found.append(Attachment(bridge, vlan, address, gateway, dhcp, masquerades))
        attachments += found or [Attachment(bridge)]
    return attachments


def describe(bridge: Bridge, attachments: list[Attachment]) -> str:
    ports = f"on {' '.join(bridge.ports)}" if bridge.ports else "no port"
    networks = [str(attachment) for attachment in attachments if attachment.bridge == bridge]
    comment = f" ({bridge.comment})" if bridge.comment else ""
    return "; ".join(["an SDN vnet" if bridge.is_vnet else ports, *networks]) + comment


def _parse_bridge(entry: Entry, cluster: Survey) -> Bridge:
    # An OVS internal port only connects the node itself to the bridge, so it does not count as a port.
    internal = [name for name, other in cluster.interfaces.items() if other["type"] == "OVSIntPort"]
    members = [name for name, other in cluster.interfaces.items() if other.get("ovs_bridge") == entry["iface"]]
    listed = f"{entry.get('bridge_ports', '')} {entry.get('ovs_ports', '')}".split()
    return Bridge(
        name=entry["iface"],
        is_vnet=entry["type"] == "vnet",
        # Open vSwitch forwards whether or not the bridge's own interface is up.
        is_up=entry["type"] != "bridge" or bool(entry.get("active")),
        is_vlan_aware=entry["type"] == "OVSBridge" or bool(entry.get("bridge_vlan_aware") or entry.get("vlanaware")),
        ports=tuple(sorted({*listed, *members} - {"none", *internal})),
        comment=" ".join((entry.get("comments") or "").split())[:60],
    )


def _masqueraded_subnets(cluster: Survey) -> Iterator[IPv4Network]:
    """Yield the subnets that `post-up` lines masquerade. The API does not show NAT rules from anywhere else."""
    for entry in cluster.interfaces.values():
        for line in entry.get("options", ()):
            if _NAT_RULE.search(line) and (source := _RULE_SOURCE.search(line)):
                with suppress(ValueError):
                    yield IPv4Network(source[1], strict=False)


def _interfaces_on(bridge: str, cluster: Survey) -> Iterator[tuple[int, Entry]]:
    """Yield the VLAN and the entry of each interface that the node has on this bridge."""
    for name, entry in sorted(cluster.interfaces.items()):
        # An alias such as `vmbr0:1` is a second address of the interface that it is named after.
        carrier = cluster.interfaces.get(name.partition(":")[0], entry)
        if carrier["iface"] == bridge:
            yield UNTAGGED, entry
        elif carrier["type"] == "OVSIntPort" and carrier.get("ovs_bridge") == bridge:
            # Only `ovs_tag` gives an OVS port a VLAN. A name such as `vlan1` means nothing.
            yield int(carrier.get("ovs_tag") or UNTAGGED), entry
        elif carrier["type"] == "vlan" and carrier.get("vlan-raw-device") == bridge and carrier.get("vlan-id"):
            yield int(carrier["vlan-id"]), entry
