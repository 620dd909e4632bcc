"""Address translation on a node, which turning the datacenter firewall on can break for other people's guests.

With the firewall on, a packet from a NIC that has `firewall=1` passes the NAT table on that NIC's own bridge first,
where no MASQUERADE rule matches, and NAT decides once for each connection. A conntrack zone for those bridges is the
cure that Proxmox's manual gives, under "Masquerading (NAT) with iptables".
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Interface
from typing import Any

from agentvm.hosts.proxmox import hardware
from agentvm.hosts.proxmox.api import Api, ApiError

CURE = "post-up iptables -t raw -I PREROUTING -i fwbr+ -j CT --zone 1"

_TRANSLATES = re.compile(r"^(?:post-)?up\s.*\b(?:masquerade|snat)\b", re.IGNORECASE)
_CURES = re.compile(r"^(?:post-|pre-)?up\s.*\s-[IA] PREROUTING\s.*-i ['\"]?fwbr\+.*--zone\s")

Entry = Mapping[str, Any]


@dataclass(frozen=True)
class Risk:
    node: str
    bridge: str
    guests: tuple[str, ...]
    is_certain: bool  # The node's interfaces file has the rule. One from anywhere else cannot be seen.

    def __str__(self) -> str:
        verb = "masquerades" if self.is_certain else "may masquerade"
        return f"{self.node} {verb} for {', '.join(self.guests)} on {self.bridge}"


def risks(api: Api, nodes: Iterable[str]) -> list[Risk]:
    guests = [guest for guest in api.get("/cluster/resources", type="vm") if not guest.get("template")]
    return [risk for node in nodes for risk in _on(api, node, [guest for guest in guests if guest["node"] == node])]


def _on(api: Api, node: str, guests: list[Entry]) -> Iterator[Risk]:
    links = api.get(f"/nodes/{node}/network")
    lines = [line.strip() for link in links for line in link.get("options", ())]
    if any(map(_CURES.search, lines)):
        return
    rules = list(filter(_TRANSLATES.search, lines))
    # Guests can have the node as their router only where it has an address, and no router of its own.
    routed = [link for link in links if link.get("cidr") and not link.get("gateway")]
    suspects = [link for link in routed if rules or _is_private_bridge(link)]
    filtered = {_label(guest): _filtered_bridges(api, guest) for guest in guests} if suspects else {}
    for link in suspects:
        bridge = link.get("vlan-raw-device") or link["iface"].partition(".")[0]
        if behind := tuple(label for label, bridges in filtered.items() if bridge in bridges):
            yield Risk(node, link["iface"], behind, is_certain=any(_is_about(link, rule) for rule in rules))


def _is_private_bridge(link: Entry) -> bool:
    return link["type"] == "bridge" and link.get("bridge_ports", "") in ("", "none")


def _is_about(link: Entry, rule: str) -> bool:
    """A rule that names no source is about every network."""
    source = re.search(r"(?:\s-s|--source|saddr)\s+['\"]?([\d./]+)", rule)
    try:
        return not source or IPv4Interface(source[1]).network.overlaps(IPv4Interface(link["cidr"]).network)
    except ValueError:
        return False


def _filtered_bridges(api: Api, guest: Entry) -> set[str]:
    try:
        config = api.get(f"/nodes/{guest['node']}/{guest['id']}/config")
    except ApiError as error:
        if not error.missing:
            raise
        return set()
    nics = [hardware.properties(value) for key, value in config.items() if re.fullmatch(r"net\d+", key)]
    return {nic.get("bridge", "") for nic in nics if nic.get("firewall") == "1"}


def _label(guest: Entry) -> str:
    return f"{guest['vmid']} ({guest.get('name', 'unnamed')})"
