"""All that a NIC's firewall lets through, and by which line.

The evaluator states the same order of filters a second time, for one packet. The two are tested against each
other, so they must not come to share it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from agentvm.policy.evaluator import Flaw, Line, NicFirewall
from agentvm.policy.evaluator.ipsets import IpSet
from agentvm.policy.evaluator.names import FAMILIES, ICMP, UDP, Direction, Family
from agentvm.policy.evaluator.steps import Peer, Step
from agentvm.policy.proof.boxes import ADDRESSES, PORTS, PacketSet, icmp_types, packets
from agentvm.policy.proof.networks import members, spans_of
from agentvm.policy.proof.spans import Spans

Gate = Literal["unfiltered", "dhcp", "ndp", "rule", "policy", "unknown"]

# Rules can be written so that their overlaps multiply. Past this many steps the answer is `unknown`.
MOST_COMPARISONS = 2_000_000

_FLOWLESS_ICMP = {
    4: PORTS - icmp_types(8, 13, 15, 17),
    6: PORTS - icmp_types(128, *range(130, 137), 139, 143, 151, 152),
}
_SMURFS = spans_of(["224.0.0.0/4", "255.255.255.255"], 4)


@dataclass(frozen=True)
class Passage:
    """The packets that one line lets through. With the gate `unknown`: that it may."""

    gate: Gate
    family: Family
    line: Line
    reason: str
    packets: PacketSet


@dataclass(frozen=True)
class _Filter:
    gate: Gate | None  # None stops the packets.
    packets: PacketSet
    line: Line
    reason: str = ""


def passages(firewall: NicFirewall, direction: Direction) -> list[Passage]:
    """They do not overlap, and none is empty. Packets are first of their flows, untagged, with the NIC's MAC."""
    return [each for family in FAMILIES for each in _first_match(_filters(firewall, direction, family), family)]


def reach(firewall: NicFirewall, direction: Direction) -> PacketSet:
    """All that passes, or may."""
    return joined(passages(firewall, direction))


def joined(found: Iterable[Passage]) -> PacketSet:
    """The packets of one NIC's passages in one direction."""
    return PacketSet(tuple(box for passage in found for box in passage.packets.boxes))


def _matched_by(step: Step, family: Family, known: dict[IpSet, Spans], *, surely: bool = True) -> PacketSet:
    """What a rule matches, whatever stands above it. `known` remembers the sets, which many rules may name."""

    def side(peer: Peer | None) -> Spans | None:
        if not isinstance(peer, IpSet):
            return None if peer is None else Spans.of(peer)
        if peer not in known:
            known[peer] = members(peer, family)
        return None if peer.partial and not surely else known[peer]

    sport, dport = (PORTS if ports is None else Spans.of(ports) for ports in (step.sports, step.dports))
    for kind, code in step.icmp:
        dport &= icmp_types(kind) if code is None else Spans.only(kind << 8 | code)
    return packets(family, src=side(step.source), dst=side(step.dest), protocol=step.protocol, sport=sport, dport=dport)


def _first_match(filters: Iterator[_Filter], family: Family) -> Iterator[Passage]:
    earlier: list[PacketSet] = []
    comparisons = 0
    for each in filters:
        if each.gate:
            own = each.packets
            for taken in earlier:
                comparisons += len(own.boxes) * len(taken.boxes)
                if comparisons > MOST_COMPARISONS:
                    yield Passage("unknown", family, each.line, "the rules overlap in too many ways to follow", own)
                    return
                own -= taken
            if own:
                yield Passage(each.gate, family, each.line, each.reason, own)
        if each.packets:
            earlier.append(each.packets)


def _filters(firewall: NicFirewall, direction: Direction, family: Family) -> Iterator[_Filter]:
    everything, nic = packets(family), firewall.nic.line
    if firewall.doubt:
        yield _Filter("unknown", everything, firewall.doubt.line, firewall.doubt.cause)
        return
    if firewall.tracked:
        yield _Filter(None, packets(family, protocol=ICMP[family], dport=_FLOWLESS_ICMP[family]), nic)
    if firewall.bridged and direction == "in":
        barred = members(firewall.blacklist, family) if firewall.blacklist else Spans()
        yield _Filter(None, packets(family, src=barred | _SMURFS if family == 4 else barred), nic)
    chains = firewall.chains[family]
    if isinstance(chains, Flaw):
        yield _Filter("unfiltered", everything, chains.line, chains.cause)
        return

    yield from _exemptions(firewall, direction, family)
    known: dict[IpSet, Spans] = {}
    for step in chains[direction]:
        gate: Gate | None = "rule" if step.action == "ACCEPT" else None
        yield _Filter(gate, _matched_by(step, family, known), step.line, "the rule accepts it")
        if any(isinstance(peer, IpSet) and peer.partial for peer in (step.source, step.dest)):
            maybe = _matched_by(step, family, known, surely=False)
            yield _Filter("unknown", maybe, step.line, "the rule names a set that the node fills in")
    policy = firewall.options[f"policy_{direction}"]
    if policy.value == "ACCEPT":
        yield _Filter("policy", everything, policy.line, policy.why)


def _exemptions(firewall: NicFirewall, direction: Direction, family: Family) -> Iterator[_Filter]:
    dhcp, radv, ndp = (firewall.options[name] for name in ("dhcp", "radv", "ndp"))
    if dhcp.value != "0":
        client, server = map(Spans.only, (68, 67) if family == 4 else (546, 547))
        sport, dport = (client, server) if direction == "out" else (server, client)
        yield _Filter("dhcp", packets(family, protocol=UDP, sport=sport, dport=dport), dhcp.line, dhcp.why)
    if direction == "out" and family == 6 and radv.value == "0":
        yield _Filter(None, packets(6, protocol=ICMP[6], dport=icmp_types(134)), radv.line)
    if direction == "out" and firewall.ipfilter:
        forged = ADDRESSES[family] - members(firewall.ipfilter, family)
        yield _Filter(None, packets(family, src=forged), firewall.ipfilter.line)
    if family == 6 and ndp.value != "0":
        yield _Filter("ndp", packets(6, protocol=ICMP[6], dport=icmp_types(133, 134, 135, 136)), ndp.line, ndp.why)
