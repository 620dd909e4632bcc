"""The networks that a VM on the node could be attached to, as far as the node's own configuration shows them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from agentvm.hosts.proxmox.survey import Entry, Survey, address_on, gateway_on
from agentvm.hosts.proxmox.tags import owner_tag

UNTAGGED = 0

# Any other address may be a provider's to give out. That includes 100.64.0.0/10, which is carrier-grade NAT's.
_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))
_MASQUERADES = re.compile(r"\b(masquerade|snat)\b", re.IGNORECASE)
_SOURCE = re.compile(r"(?:-s|--source|saddr)\s+['\"]?([\d./]+)")


def is_private(subnet: IPv4Network) -> bool:
    return any(subnet.subnet_of(private) for private in _PRIVATE)


@dataclass(frozen=True)
class Bridge:
    name: str
    is_vnet: bool
    is_up: bool
    takes_tags: bool
    ports: tuple[str, ...]  # Its ways off the node. A vnet's are not listed.
    comment: str

    @property
    def is_portless(self) -> bool:
        return not self.ports and not self.is_vnet


@dataclass(frozen=True)
class Attachment:
    """A bridge, or one VLAN of it, with what the node has configured there."""

    bridge: Bridge
    vlan: int = UNTAGGED
    node: IPv4Interface | None = None
    gateway: IPv4Address | None = None  # The node's own default router, where that is on this network.
    dhcp: bool = False
    masquerades: bool = False

    @property
    def subnet(self) -> IPv4Network | None:
        """None also for a /30, /31 or /32, which joins the node to its router and has no room for a VM."""
        return self.node.network if self.node and 8 <= self.node.network.prefixlen <= 29 else None

    @property
    def node_routes(self) -> bool:
        """Whether the way out of this network is through the node itself."""
        return bool(self.subnet) and not self.gateway and (self.masquerades or self.bridge.is_portless)

    @property
    def router(self) -> IPv4Address | None:
        return self.node.ip if self.node and self.node_routes else self.gateway

    @property
    def is_providers(self) -> bool:
        """Whether the addresses here are not known to be the owner's to use."""
        return bool(self.node and not (self.subnet and is_private(self.subnet)))

    @property
    def fault(self) -> str | None:
        """What has to change on the node before a VM can use it."""
        if not self.bridge.is_up:
            return f"{self.bridge.name} is not up"
        if self.vlan and not self.bridge.takes_tags:
            return f"{self.bridge.name} is not VLAN-aware"
        return None

    def __str__(self) -> str:
        facts = [f"VLAN {self.vlan}"] if self.vlan else []
        if not self.node:
            facts.append("the node uses DHCP" if self.dhcp else "the node has no IPv4 address")
        elif not self.subnet:
            facts.append(f"the node is {self.node}, which is no subnet for VMs")
        else:
            facts.append(f"the node is {self.node}" + (" (not private)" if self.is_providers else ""))
            facts.append("and the router" if self.node_routes else f"router {self.gateway or 'not known'}")
        return ", ".join(filter(None, [*facts, self.fault]))


def read(cluster: Survey) -> list[Attachment]:
    """At least one for each bridge that the token sees, apart from those that join a gateway to its guests."""
    gateways = [gateway for entry in cluster.interfaces.values() if (gateway := gateway_on(entry))]
    translated = list(_masqueraded(cluster))
    attachments = []
    for name, entry in sorted(cluster.bridges.items()):
        bridge = _bridge(entry, cluster)
        if bridge.is_portless and bridge.comment.startswith(owner_tag("")):
            continue
        found = []
        for vlan, interface in _interfaces_on(name, cluster):
            address, dhcp = address_on(interface), interface.get("method") == "dhcp"
            if address or dhcp:
                gateway = next((one for one in gateways if address and one in address.network), None)
                masquerades = bool(address and any(address.network.subnet_of(source) for source in translated))
                found.append(Attachment(bridge, vlan, address, gateway, dhcp, masquerades))
        attachments += found or [Attachment(bridge)]
    return attachments


def describe(bridge: Bridge, attachments: list[Attachment]) -> str:
    ports = "an SDN vnet" if bridge.is_vnet else f"on {' '.join(bridge.ports)}" if bridge.ports else "no port"
    networks = [str(attachment) for attachment in attachments if attachment.bridge == bridge]
    return "; ".join([ports, *networks]) + (f" ({bridge.comment})" if bridge.comment else "")


def _bridge(entry: Entry, cluster: Survey) -> Bridge:
    # An internal port of an OVS bridge is the node's own end of it, and leads nowhere else.
    internal = [name for name, other in cluster.interfaces.items() if other["type"] == "OVSIntPort"]
    members = [name for name, other in cluster.interfaces.items() if other.get("ovs_bridge") == entry["iface"]]
    listed = f"{entry.get('bridge_ports', '')} {entry.get('ovs_ports', '')}".split()
    return Bridge(
        name=entry["iface"],
        is_vnet=entry["type"] == "vnet",
        # Open vSwitch forwards whether or not the bridge's own interface is up.
        is_up=entry["type"] != "bridge" or bool(entry.get("active")),
        takes_tags=entry["type"] == "OVSBridge" or bool(entry.get("bridge_vlan_aware") or entry.get("vlanaware")),
        ports=tuple(sorted({*listed, *members} - {"none", *internal})),
        comment=" ".join((entry.get("comments") or "").split())[:60],
    )


def _masqueraded(cluster: Survey) -> Iterator[IPv4Network]:
    """The sources that `post-up` lines translate. A rule that is set up anywhere else cannot be seen."""
    for entry in cluster.interfaces.values():
        for line in entry.get("options", ()):
            if _MASQUERADES.search(line) and (source := _SOURCE.search(line)):
                with suppress(ValueError):
                    yield IPv4Network(source[1], strict=False)


def _interfaces_on(bridge: str, cluster: Survey) -> Iterator[tuple[int, Entry]]:
    """The node's own interfaces on a bridge, each with its VLAN."""
    for name, entry in sorted(cluster.interfaces.items()):
        # An alias such as `vmbr0:1` is a second address of the interface that it is named after.
        carrier = cluster.interfaces.get(name.partition(":")[0], entry)
        if carrier["iface"] == bridge:
            yield UNTAGGED, entry
        elif carrier["type"] == "OVSIntPort" and carrier.get("ovs_bridge") == bridge:
            # Only the option tags an OVS port. Its name is free text, even where that is `vlan1`.
            yield int(carrier.get("ovs_tag") or UNTAGGED), entry
        elif carrier["type"] == "vlan" and carrier.get("vlan-raw-device") == bridge and carrier.get("vlan-id"):
            yield int(carrier["vlan-id"]), entry
