"""Deciding what happens to one packet, by walking the chains as the kernel does.

`proof.accepted` applies the same filters to whole sets of packets. Tests check each module against the other, so the
two must stay separate implementations.
"""

from collections.abc import Iterable
from ipaddress import ip_address
from typing import Literal, NamedTuple

from agentvm.policy.evaluator.addresses import Address, Interval
from agentvm.policy.evaluator.compiler import ARP, VLAN_TAG, NicFirewall
from agentvm.policy.evaluator.config import OptionValue
from agentvm.policy.evaluator.kernel_rules import AddressMatch, IpSet, KernelRule
from agentvm.policy.evaluator.lines import Line, Problem
from agentvm.policy.evaluator.packet import ARP_PROTOCOL, Packet
from agentvm.policy.evaluator.tables import TCP, UDP

Verdict = Literal["ACCEPT", "DROP", "REJECT", "unknown"]

_BROADCAST = ip_address("255.255.255.255")
_UNSPECIFIED = ip_address("0.0.0.0")
_DHCP_PORTS = {4: (68, 67), 6: (546, 547)}  # Each pair is the client's port and the server's port.
_ROUTER_ADVERT = 134
_NDP_TYPES = (133, 134, 135, 136)
# The ICMP types that connection tracking allows outside a known connection: requests, and IPv6 discovery messages.
_ICMP_VALID_WITHOUT_FLOW = {4: (8, 13, 15, 17), 6: (128, 139, 130, 131, 132, *_NDP_TYPES, 143, 151, 152)}


class Decision(NamedTuple):
    verdict: Verdict
    line: Line | None  # The line that decided, or None if a filter that is built into Proxmox decided.
    reason: str


def evaluate(firewall: NicFirewall, packet: Packet) -> Decision:
    if firewall.load_failure:
        return Decision("unknown", firewall.load_failure.line, firewall.load_failure.cause)
    if packet.protocol == ARP_PROTOCOL or packet.vlan is not None:
        return _evaluate_frame(firewall, packet)
    if decision := _apply_datacenter_filters(firewall, packet):
        return decision
    chains = firewall.chains[packet.family]
    if isinstance(chains, Problem):
        return Decision("ACCEPT", chains.line, f"nothing filters it: {chains.cause}")
    return (
        _apply_options(firewall, packet)
        or _apply_rules(chains[packet.direction], packet)
        or _apply_default_policy(firewall.options[f"policy_{packet.direction}"], packet)
    )


def _evaluate_frame(firewall: NicFirewall, packet: Packet) -> Decision:
    """Evaluate an ARP or VLAN-tagged frame. These bypass iptables, so only the ebtables chain applies."""
    link, macfilter = firewall.link, firewall.options["macfilter"]
    if packet.direction == "in":
        return Decision("ACCEPT", None, "only plain IP is filtered on the way in")
    if isinstance(link, Problem):
        return Decision("ACCEPT", link.line, f"nothing filters it: {link.cause}")
    if packet.forged_mac and macfilter.value == "1":
        return _decided_by_option("DROP", macfilter)
    ethertype = ARP if packet.vlan is None else VLAN_TAG
    if ethertype == ARP and link.arp_senders and not _in_intervals(int(packet.src), link.arp_senders):
        return Decision("DROP", link.arp_line, "the sender is not in the NIC's ipfilter")
    if link.ethertypes is not None and ethertype not in link.ethertypes:
        return _decided_by_option("DROP", link.ethertypes_setting)
    if ethertype == ARP:
        return Decision("ACCEPT", link.arp_line, "no ipfilter set rules the sender out")
    return _decided_by_option("ACCEPT", link.ethertypes_setting)


def _apply_datacenter_filters(firewall: NicFirewall, packet: Packet) -> Decision | None:
    if (
        firewall.datacenter_enabled
        and packet.is_icmp
        and packet.icmp_type not in _ICMP_VALID_WITHOUT_FLOW[packet.family]
    ):
        return Decision("DROP", None, "conntrack drops an ICMP reply or error that belongs to no flow")
    if firewall.uses_firewall_bridge and packet.direction == "in":
        if firewall.blacklist and _matches_address(firewall.blacklist, packet.src):
            return Decision("DROP", firewall.blacklist.line, "the source is on the datacenter's blacklist")
        if packet.family == 4 and (packet.src.is_multicast or packet.src == _BROADCAST):
            return Decision("DROP", None, "the source is a broadcast or multicast address")
    return None


def _apply_options(firewall: NicFirewall, packet: Packet) -> Decision | None:
    dhcp, macfilter, radv, ndp = (firewall.options[name] for name in ("dhcp", "macfilter", "radv", "ndp"))
    outbound = packet.direction == "out"
    ports = (packet.sport, packet.dport) if outbound else (packet.dport, packet.sport)
    icmpv6 = packet.icmp_type if packet.family == 6 and packet.is_icmp else None

    if dhcp.value == "1" and packet.protocol == UDP and ports == _DHCP_PORTS[packet.family]:
        return _decided_by_option("ACCEPT", dhcp)
    if outbound and packet.forged_mac and macfilter.value == "1":
        return _decided_by_option("DROP", macfilter)
    if outbound and icmpv6 == _ROUTER_ADVERT and radv.value == "0":
        return _decided_by_option("DROP", radv)
    if outbound and firewall.ipfilter and not _matches_address(firewall.ipfilter, packet.src):
        return Decision("DROP", firewall.ipfilter.line, "the source is not in the NIC's ipfilter")
    if ndp.value == "1" and icmpv6 in _NDP_TYPES:
        return _decided_by_option("ACCEPT", ndp)
    return None


def _apply_rules(rules: Iterable[KernelRule], packet: Packet) -> Decision | None:
    for rule in rules:
        if not _protocol_and_ports_match(rule, packet):
            continue
        matches = (_matches_address(rule.source, packet.src), _matches_address(rule.dest, packet.dst))
        if False in matches:
            continue
        if None in matches:
            return Decision("unknown", rule.line, "the rule names a set that the node fills in")
        if rule.action == "REJECT":
            return _reject_or_drop(packet, rule.line, "the first rule that matches")
        return Decision("ACCEPT" if rule.action == "ACCEPT" else "DROP", rule.line, "the first rule that matches")
    return None


def _apply_default_policy(policy: OptionValue, packet: Packet) -> Decision:
    reason = f"no rule matches, and {policy.explanation}"
    if policy.value == "ACCEPT":
        return Decision("ACCEPT", policy.line, reason)
    if packet.family == 6 and packet.protocol == TCP and packet.dport == 43:
        return Decision("REJECT", policy.line, f"{reason}; over IPv6 tcp/43 is always rejected, never dropped")
    if policy.value == "DROP":
        return Decision("DROP", policy.line, reason)
    if packet.dst.is_multicast or _is_upnp_or_dns_reply(packet):
        return Decision("DROP", policy.line, f"{reason}; REJECT answers no multicast, UPnP or stray DNS reply")
    return _reject_or_drop(packet, policy.line, reason)


def _is_upnp_or_dns_reply(packet: Packet) -> bool:
    is_smb = packet.dport in (135, 137, 138, 139, 445) or (packet.sport == 137 and packet.dport >= 1024)
    return packet.protocol == UDP and not is_smb and (packet.dport == 1900 or packet.sport == 53)


def _reject_or_drop(packet: Packet, line: Line, reason: str) -> Decision:
    if packet.is_icmp or packet.dst in (_BROADCAST, _UNSPECIFIED) or (packet.family == 4 and packet.src.is_multicast):
        return Decision("DROP", line, f"{reason}; REJECT answers no ICMP and no broadcast")
    return Decision("REJECT", line, reason)


def _protocol_and_ports_match(rule: KernelRule, packet: Packet) -> bool:
    return (
        rule.protocol in (None, packet.protocol)
        and (rule.sports is None or _in_intervals(packet.sport, rule.sports))
        and (rule.dports is None or _in_intervals(packet.dport, rule.dports))
        and all(kind == packet.icmp_type and code in (None, packet.icmp_code) for kind, code in rule.icmp)
    )


def _matches_address(peer: AddressMatch | None, address: Address) -> bool | None:
    """Return whether the address matches, or None if that depends on IP set entries that Proxmox adds at run time."""
    value, bits = int(address), address.max_prefixlen
    if not isinstance(peer, IpSet):
        return peer is None or _in_intervals(value, peer)
    networks = peer.networks[4 if bits == 32 else 6]
    enclosing = ((value >> host_bits << host_bits, bits - host_bits) for host_bits in range(bits))
    member = next((networks[network] for network in enclosing if network in networks), False)
    return None if peer.incomplete and not member else member


def _in_intervals(value: int, intervals: Iterable[Interval]) -> bool:
    return any(first <= value <= last for first, last in intervals)


def _decided_by_option(verdict: Verdict, option: OptionValue) -> Decision:
    return Decision(verdict, option.line, option.explanation)
