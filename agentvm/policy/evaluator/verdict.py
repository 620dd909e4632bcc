"""The fate of one packet, found by walking the chains as the kernel does.

The proof states the same order of filters a second time, as sets. The two are tested against each other, so
they must not come to share it.
"""

from collections.abc import Iterable
from ipaddress import ip_address
from typing import Literal, NamedTuple

from agentvm.policy.evaluator.addresses import Address, Span
from agentvm.policy.evaluator.config import Setting
from agentvm.policy.evaluator.firewall import NicFirewall
from agentvm.policy.evaluator.ipsets import IpSet
from agentvm.policy.evaluator.link import ARP, VLAN_TAG
from agentvm.policy.evaluator.names import TCP, UDP
from agentvm.policy.evaluator.packet import ARP_PROTOCOL, Packet
from agentvm.policy.evaluator.source import Flaw, Line
from agentvm.policy.evaluator.steps import Peer, Step

Verdict = Literal["ACCEPT", "DROP", "REJECT", "unknown"]

_BROADCAST = ip_address("255.255.255.255")
_UNSPECIFIED = ip_address("0.0.0.0")
_DHCP = {4: (68, 67), 6: (546, 547)}  # The client's port and the server's.
_ROUTER_ADVERT = 134
_NDP = (133, 134, 135, 136)
# Requests start a flow, and conntrack leaves IPv6's discovery alone. Any other type has to belong to a flow.
_ICMP_WITHOUT_FLOW = {4: (8, 13, 15, 17), 6: (128, 139, 130, 131, 132, *_NDP, 143, 151, 152)}


class Decision(NamedTuple):
    verdict: Verdict
    line: Line | None  # None for a filter that no file can change.
    reason: str


def evaluate(firewall: NicFirewall, packet: Packet) -> Decision:
    if firewall.doubt:
        return Decision("unknown", firewall.doubt.line, firewall.doubt.cause)
    if packet.protocol == ARP_PROTOCOL or packet.vlan is not None:
        return _frame(firewall, packet)
    if decision := _datacenter(firewall, packet):
        return decision
    chains = firewall.chains[packet.family]
    if isinstance(chains, Flaw):
        return Decision("ACCEPT", chains.line, f"nothing filters it: {chains.cause}")
    return (
        _before_rules(firewall, packet)
        or _rules(chains[packet.direction], packet)
        or _policy(firewall.options[f"policy_{packet.direction}"], packet)
    )


def _frame(firewall: NicFirewall, packet: Packet) -> Decision:
    """ARP and tagged frames pass iptables by."""
    link, macfilter = firewall.link, firewall.options["macfilter"]
    if packet.direction == "in":
        return Decision("ACCEPT", None, "only plain IP is filtered on the way in")
    if isinstance(link, Flaw):
        return Decision("ACCEPT", link.line, f"nothing filters it: {link.cause}")
    if packet.forged_mac and macfilter.value == "1":
        return _by("DROP", macfilter)
    ethertype = ARP if packet.vlan is None else VLAN_TAG
    if ethertype == ARP and link.arp_senders and not _within(int(packet.src), link.arp_senders):
        return Decision("DROP", link.arp_line, "the sender is not in the NIC's ipfilter")
    if link.ethertypes is not None and ethertype not in link.ethertypes:
        return _by("DROP", link.ethertypes_setting)
    if ethertype == ARP:
        return Decision("ACCEPT", link.arp_line, "no ipfilter set rules the sender out")
    return _by("ACCEPT", link.ethertypes_setting)


def _datacenter(firewall: NicFirewall, packet: Packet) -> Decision | None:
    if firewall.tracked and packet.is_icmp and packet.icmp_type not in _ICMP_WITHOUT_FLOW[packet.family]:
        return Decision("DROP", None, "conntrack drops an ICMP reply or error that belongs to no flow")
    if firewall.bridged and packet.direction == "in":
        if firewall.blacklist and _has(firewall.blacklist, packet.src):
            return Decision("DROP", firewall.blacklist.line, "the source is on the datacenter's blacklist")
        if packet.family == 4 and (packet.src.is_multicast or packet.src == _BROADCAST):
            return Decision("DROP", None, "the source is a broadcast or multicast address")
    return None


def _before_rules(firewall: NicFirewall, packet: Packet) -> Decision | None:
    dhcp, macfilter, radv, ndp = (firewall.options[name] for name in ("dhcp", "macfilter", "radv", "ndp"))
    outbound = packet.direction == "out"
    ports = (packet.sport, packet.dport) if outbound else (packet.dport, packet.sport)
    icmpv6 = packet.icmp_type if packet.family == 6 and packet.is_icmp else None

    if dhcp.value == "1" and packet.protocol == UDP and ports == _DHCP[packet.family]:
        return _by("ACCEPT", dhcp)
    if outbound and packet.forged_mac and macfilter.value == "1":
        return _by("DROP", macfilter)
    if outbound and icmpv6 == _ROUTER_ADVERT and radv.value == "0":
        return _by("DROP", radv)
    if outbound and firewall.ipfilter and not _has(firewall.ipfilter, packet.src):
        return Decision("DROP", firewall.ipfilter.line, "the source is not in the NIC's ipfilter")
    if ndp.value == "1" and icmpv6 in _NDP:
        return _by("ACCEPT", ndp)
    return None


def _rules(steps: Iterable[Step], packet: Packet) -> Decision | None:
    for step in steps:
        if not _transport_matches(step, packet):
            continue
        ends = (_has(step.source, packet.src), _has(step.dest, packet.dst))
        if False in ends:
            continue
        if None in ends:
            return Decision("unknown", step.line, "the rule names a set that the node fills in")
        if step.action == "REJECT":
            return _reject(packet, step.line, "the first rule that matches")
        return Decision("ACCEPT" if step.action == "ACCEPT" else "DROP", step.line, "the first rule that matches")
    return None


def _policy(policy: Setting, packet: Packet) -> Decision:
    reason = f"no rule matches, and {policy.why}"
    if policy.value == "ACCEPT":
        return Decision("ACCEPT", policy.line, reason)
    if packet.family == 6 and packet.protocol == TCP and packet.dport == 43:
        return Decision("REJECT", policy.line, f"{reason}; over IPv6 tcp/43 is always refused aloud")
    if policy.value == "DROP":
        return Decision("DROP", policy.line, reason)
    if packet.dst.is_multicast or _is_noise(packet):
        return Decision("DROP", policy.line, f"{reason}; it answers no multicast, UPnP or stray DNS reply")
    return _reject(packet, policy.line, reason)


def _is_noise(packet: Packet) -> bool:
    is_smb = packet.dport in (135, 137, 138, 139, 445) or (packet.sport == 137 and packet.dport >= 1024)
    return packet.protocol == UDP and not is_smb and (packet.dport == 1900 or packet.sport == 53)


def _reject(packet: Packet, line: Line, reason: str) -> Decision:
    if packet.is_icmp or packet.dst in (_BROADCAST, _UNSPECIFIED) or (packet.family == 4 and packet.src.is_multicast):
        return Decision("DROP", line, f"{reason}; REJECT answers no ICMP and no broadcast")
    return Decision("REJECT", line, reason)


def _transport_matches(step: Step, packet: Packet) -> bool:
    return (
        step.protocol in (None, packet.protocol)
        and (step.sports is None or _within(packet.sport, step.sports))
        and (step.dports is None or _within(packet.dport, step.dports))
        and all(kind == packet.icmp_type and code in (None, packet.icmp_code) for kind, code in step.icmp)
    )


def _has(peer: Peer | None, address: Address) -> bool | None:
    """None where the files do not tell."""
    value, bits = int(address), address.max_prefixlen
    if not isinstance(peer, IpSet):
        return peer is None or _within(value, peer)
    networks = peer.networks[4 if bits == 32 else 6]
    enclosing = ((value >> hosts << hosts, bits - hosts) for hosts in range(bits))
    member = next((networks[network] for network in enclosing if network in networks), False)
    return None if peer.partial and not member else member


def _within(value: int, spans: Iterable[Span]) -> bool:
    return any(first <= value <= last for first, last in spans)


def _by(verdict: Verdict, option: Setting) -> Decision:
    return Decision(verdict, option.line, option.why)
