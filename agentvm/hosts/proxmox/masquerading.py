"""Finding NAT on a node that would break, for other people's guests, if the datacenter firewall were turned on.

Proxmox gives each NIC with `firewall=1` an extra bridge. With the firewall on, the NIC's packets pass the NAT table
on that bridge, before they are routed. No MASQUERADE rule matches at that point, and Linux consults the table only
once per connection, so the packets are never translated.
Proxmox's manual fixes this with a conntrack zone, under "Masquerading (NAT) with iptables".
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Interface

from agentvm.hosts.proxmox import hardware
from agentvm.hosts.proxmox.api import Api, Entry

ZONE_RULE = "post-up iptables -t raw -I PREROUTING -i fwbr+ -j CT --zone 1"

_NAT_LINE = re.compile(r"^(?:post-)?up\s.*\b(?:masquerade|snat)\b", re.IGNORECASE)
_ZONE_LINE = re.compile(r"^(?:post-|pre-)?up\s.*\s-[IA] PREROUTING\s.*-i ['\"]?fwbr\+.*--zone\s")


@dataclass(frozen=True)
class Risk:
    """Guests behind NAT on one bridge, whose traffic may stop if the datacenter firewall is turned on."""

    node: str
    bridge: str
    guests: tuple[str, ...]
    is_certain: bool  # True if the node's interfaces file has the NAT rule. The API cannot see rules set elsewhere.

    def __str__(self) -> str:
        verb = "masquerades" if self.is_certain else "may masquerade"
        return f"{self.node} {verb} for {', '.join(self.guests)} on {self.bridge}"


def risks(api: Api, nodes: Iterable[str]) -> list[Risk]:
    guests = [guest for guest in api.get("/cluster/resources", type="vm") if not guest.get("template")]
    return [risk for node in nodes for risk in _risks_on_node(api, node, guests)]


def _risks_on_node(api: Api, node: str, guests: list[Entry]) -> Iterator[Risk]:
    interfaces = api.get(f"/nodes/{node}/network")
    lines = [line.strip() for interface in interfaces for line in interface.get("options", ())]
    if any(map(_ZONE_LINE.search, lines)):
        return
    rules = list(filter(_NAT_LINE.search, lines))
    # The node can be the guests' router only on an interface that has an address and no gateway.
    routed = [interface for interface in interfaces if interface.get("cidr") and not interface.get("gateway")]
    suspects = [interface for interface in routed if rules or _is_portless_bridge(interface)]
    suspect_guests = [guest for guest in guests if guest["node"] == node] if suspects else []
    filtered = {guest_label(guest): _filtered_bridges(api, guest) for guest in suspect_guests}
    for interface in suspects:
        bridge = interface.get("vlan-raw-device") or interface["iface"].partition(".")[0]
        if behind := tuple(label for label, bridges in filtered.items() if bridge in bridges):
            yield Risk(node, interface["iface"], behind, any(_rule_covers(interface, rule) for rule in rules))


def _is_portless_bridge(interface: Entry) -> bool:
    return interface["type"] == "bridge" and interface.get("bridge_ports", "") in ("", "none")


def _rule_covers(interface: Entry, rule: str) -> bool:
    """Return whether a NAT rule applies to the interface's network. A rule with no source applies to all."""
    source = re.search(r"(?:\s-s|--source|saddr)\s+['\"]?([\d./]+)", rule)
    try:
        return not source or IPv4Interface(source[1]).network.overlaps(IPv4Interface(interface["cidr"]).network)
    except ValueError:
        return False


def _filtered_bridges(api: Api, guest: Entry) -> set[str]:
    """Return the bridges on which the guest has a NIC with `firewall=1`."""
    nics = hardware.configured_nics(api.guest_configs(f"/nodes/{guest['node']}/{guest['id']}").at_next_start)
    return {nic.get("bridge", "") for nic in nics.values() if nic.get("firewall") == "1"}


def guest_label(guest: Entry) -> str:
    return f"{guest['vmid']} ({guest.get('name', 'unnamed')})"
