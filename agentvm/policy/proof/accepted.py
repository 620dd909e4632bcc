"""Computing all the packets that a NIC's firewall accepts, grouped by the line that accepts them.

`evaluator.decision` applies the same filters to a single packet. Tests check each module against the other, so the
two must stay separate implementations.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from agentvm.policy.evaluator import Line, NicFirewall, Problem
from agentvm.policy.evaluator.kernel_rules import AddressMatch, IpSet, KernelRule
from agentvm.policy.evaluator.tables import FAMILIES, ICMP, UDP, Direction, Family
from agentvm.policy.proof.intervals import IntervalSet, address_set, ipset_members
from agentvm.policy.proof.packet_sets import (
    ALL_ADDRESSES,
    ALL_PORTS,
    PacketPattern,
    PacketSet,
    PatternIndex,
    icmp_types,
    packets,
)

Stage = Literal["unfiltered", "dhcp", "ndp", "rule", "policy", "unknown"]

# Overlapping rules can split a packet set into many patterns. After comparing this many pairs, report `unknown`.
MAX_COMPARISONS = 2_000_000

_ICMP_INVALID_WITHOUT_FLOW = {
    4: ALL_PORTS - icmp_types(8, 13, 15, 17),
    6: ALL_PORTS - icmp_types(128, *range(130, 137), 139, 143, 151, 152),
}
_NDP_TYPES = icmp_types(133, 134, 135, 136)
_MULTICAST_AND_BROADCAST = address_set(["224.0.0.0/4", "255.255.255.255"], 4)


@dataclass(frozen=True)
class AcceptedTraffic:
    """The packets that one line of a .fw file accepts. If `stage` is "unknown", they may or may not get through."""

    stage: Stage
    family: Family
    line: Line
    reason: str
    packets: PacketSet


@dataclass(frozen=True)
class _Filter:
    stage: Stage | None  # The part of the firewall that accepts `packets`, or None if they are dropped or rejected.
    packets: PacketSet
    line: Line
    reason: str = ""


def accepted_traffic(firewall: NicFirewall, direction: Direction) -> list[AcceptedTraffic]:
    """Return the packets that each line of the firewall accepts, as non-empty sets that do not overlap.

    Only packets that start a connection, have no VLAN tag and carry the NIC's own MAC address are considered.
    """
    return [each for family in FAMILIES for each in _accepted_in_family(firewall, direction, family)]


def accepted_packets(firewall: NicFirewall, direction: Direction) -> PacketSet:
    """Return every packet that the NIC's firewall accepts, including those whose verdict is unknown."""
    return all_packets(accepted_traffic(firewall, direction))


def all_packets(found: Iterable[AcceptedTraffic]) -> PacketSet:
    """Merge the items into one set. They must not overlap, so take them all from one call of `accepted_traffic`."""
    return PacketSet(tuple(pattern for traffic in found for pattern in traffic.packets.patterns))


def _matching_packets(
    rule: KernelRule, family: Family, members_of: Callable[[IpSet], IntervalSet], *, known_members_only: bool = True
) -> PacketSet:
    """Return the packets that a rule matches, ignoring earlier rules."""

    def addresses(peer: AddressMatch | None) -> IntervalSet | None:
        if not isinstance(peer, IpSet):
            return None if peer is None else IntervalSet.from_pairs(peer)
        return None if peer.incomplete and not known_members_only else members_of(peer)

    sport, dport = (
        ALL_PORTS if ports is None else IntervalSet.from_pairs(ports) for ports in (rule.sports, rule.dports)
    )
    for kind, code in rule.icmp:
        dport &= icmp_types(kind) if code is None else IntervalSet.from_values(kind << 8 | code)
    src, dst = addresses(rule.source), addresses(rule.dest)
    return packets(family, src=src, dst=dst, protocol=rule.protocol, sport=sport, dport=dport)


def _accepted_in_family(firewall: NicFirewall, direction: Direction, family: Family) -> Iterator[AcceptedTraffic]:
    earlier, comparisons = PatternIndex(), 0
    for each in _ordered_filters(firewall, direction, family):
        kept: list[PacketPattern] = []
        for pattern in each.packets.patterns if each.stage else ():
            pieces = [pattern]
            for matched in earlier.near(pattern):
                if (comparisons := comparisons + len(pieces)) > MAX_COMPARISONS:
                    reason = "the rules overlap in too many ways to follow"
                    yield AcceptedTraffic("unknown", family, each.line, reason, PacketSet((*kept, *pieces)))
                    return
                pieces = [piece for whole in pieces for piece in whole.without(matched)]
            kept += pieces
        if each.stage and kept:
            yield AcceptedTraffic(each.stage, family, each.line, each.reason, PacketSet(tuple(kept)))
        earlier.extend(each.packets.patterns)


def _ordered_filters(firewall: NicFirewall, direction: Direction, family: Family) -> Iterator[_Filter]:
    everything, nic = packets(family), firewall.nic.line
    if firewall.load_failure:
        yield _Filter("unknown", everything, firewall.load_failure.line, firewall.load_failure.cause)
        return
    if firewall.datacenter_enabled:
        yield _Filter(None, packets(family, protocol=ICMP[family], dport=_ICMP_INVALID_WITHOUT_FLOW[family]), nic)
    if firewall.uses_firewall_bridge and direction == "in":
        blocked = ipset_members(firewall.blacklist, family) if firewall.blacklist else IntervalSet()
        yield _Filter(None, packets(family, src=blocked | _MULTICAST_AND_BROADCAST if family == 4 else blocked), nic)
    chains = firewall.chains[family]
    if isinstance(chains, Problem):
        yield _Filter("unfiltered", everything, chains.line, chains.cause)
        return

    yield from _option_filters(firewall, direction, family)
    members_of = cache(partial(ipset_members, family=family))
    for rule in chains[direction]:
        stage: Stage | None = "rule" if rule.action == "ACCEPT" else None
        yield _Filter(stage, _matching_packets(rule, family, members_of), rule.line, "the rule accepts it")
        if any(isinstance(peer, IpSet) and peer.incomplete for peer in (rule.source, rule.dest)):
            possible = _matching_packets(rule, family, members_of, known_members_only=False)
            yield _Filter("unknown", possible, rule.line, "the rule names a set that the node fills in")
    policy = firewall.options[f"policy_{direction}"]
    if policy.value == "ACCEPT":
        yield _Filter("policy", everything, policy.line, policy.explanation)


def _option_filters(firewall: NicFirewall, direction: Direction, family: Family) -> Iterator[_Filter]:
    dhcp, radv, ndp = (firewall.options[name] for name in ("dhcp", "radv", "ndp"))
    if dhcp.value != "0":
        client, server = map(IntervalSet.from_values, (68, 67) if family == 4 else (546, 547))
        sport, dport = (client, server) if direction == "out" else (server, client)
        yield _Filter("dhcp", packets(family, protocol=UDP, sport=sport, dport=dport), dhcp.line, dhcp.explanation)
    if direction == "out" and family == 6 and radv.value == "0":
        yield _Filter(None, packets(6, protocol=ICMP[6], dport=icmp_types(134)), radv.line)
    if direction == "out" and firewall.ipfilter:
        forged = ALL_ADDRESSES[family] - ipset_members(firewall.ipfilter, family)
        yield _Filter(None, packets(family, src=forged), firewall.ipfilter.line)
    if family == 6 and ndp.value != "0":
        yield _Filter("ndp", packets(6, protocol=ICMP[6], dport=_NDP_TYPES), ndp.line, ndp.explanation)
