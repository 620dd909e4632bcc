"""What one NIC lets through that a hostile guest should not have, judged with no stack to say what was meant."""

import re
from collections.abc import Collection, Iterator
from functools import partial

from agentvm.policy.evaluator import Flaw, NicFirewall
from agentvm.policy.evaluator.names import FAMILIES, TCP, UDP, Direction
from agentvm.policy.proof import frames
from agentvm.policy.proof.boxes import ADDRESSES, PORTS, PacketSet, packets, union
from agentvm.policy.proof.findings import Finding
from agentvm.policy.proof.networks import Network, members, spans_of
from agentvm.policy.proof.passages import Passage, joined, passages
from agentvm.policy.proof.promises import summary
from agentvm.policy.proof.spans import Spans
from agentvm.policy.proof.words import describe_addresses, witness
from agentvm.policy.ranges import ALWAYS_LOCAL

NOTES = ("exception", "inbound-service")

# Teredo and 6to4 can carry a packet to a local IPv4 address.
_PUBLIC_IPV6 = spans_of(["2000::/3"], 6) - spans_of(["2001::/32", "2002::/16"], 6)
_NEIGHBOURS = ("192.168.1.50", "fd00::50")
_FEW = 64  # Addresses that could all be one machine's, or each have been chosen.
_A_SITE = {4: 1 << 25, 6: 1 << 122}  # More than all private ranges together. A rule that is wider names nobody.
_DECLARED = re.compile(r"#\s*exception\b", re.IGNORECASE)
_LOCAL_FIXES = {
    4: "accept only `-dest` a set of public addresses, or reject every local range above this line",
    6: "give the rule an IPv4 `-dest`, or put `OUT DROP -dest ::/0` above it",
}


class Holes:
    def __init__(self, firewall: NicFirewall, local: Collection[Network]) -> None:
        self._firewall = firewall
        self._finding = partial(Finding.on, firewall)
        self._pinned = {f: members(firewall.ipfilter, f) if firewall.ipfilter else ADDRESSES[f] for f in FAMILIES}
        self._own = {family: pins if pins.size <= _FEW else Spans() for family, pins in self._pinned.items()}
        # The guest's neighbours share the /64 of its own IPv6 address.
        links = Spans.of((first >> 64 << 64, last | (1 << 64) - 1) for first, last in self._own[6])
        ipv6 = (ADDRESSES[6] - _PUBLIC_IPV6) | links | spans_of(local, 6)
        self.local = packets(4, dst=spans_of([*ALWAYS_LOCAL, *local], 4)) | packets(6, dst=ipv6)
        self.sendable = union(packets(family, src=pins) for family, pins in self._pinned.items())
        self.passages: dict[Direction, list[Passage]] = {way: passages(firewall, way) for way in ("out", "in")}

    def __iter__(self) -> Iterator[Finding]:
        for direction, found in self.passages.items():
            for passage in found:
                yield from self._judge(passage, direction)
        if not self._firewall.doubt and not all(isinstance(each, Flaw) for each in self._firewall.chains.values()):
            yield from self._forgeries()
            yield from self._frames()

    def _judge(self, passage: Passage, direction: Direction) -> Iterator[Finding]:
        gate, line, reason = passage.gate, passage.line, passage.reason
        found = passage.packets & self.local if direction == "out" else passage.packets
        if not (packet := witness(found or passage.packets, direction)):
            return
        chains = self._firewall.chains[passage.family]
        if gate == "unknown":
            if not self._firewall.doubt:  # Which is a flaw of the file, and reported as one.
                yield self._finding("unknown", line, reason, "write the addresses out, in few rules", packet)
        elif isinstance(chains, Flaw):
            both = all(each == chains for each in self._firewall.chains.values())
            message = f"the guest is wholly unfiltered{'' if both else f' over IPv{passage.family}'}: {reason}"
            yield self._finding("unfiltered", line, message, chains.fix, packet)
        elif gate == "dhcp":
            message = f"udp 68>67 and 546>547 go to anywhere and the replies come in, before any rule: {reason}"
            yield self._finding("dhcp", line, message, "set `dhcp: 0`, and give the guest a static address", packet)
        elif gate == "ndp":
            message = f"IPv6 neighbour discovery passes both ways, before any rule: {reason}"
            yield self._finding("ndp", line, message, "set `ndp: 0`, and keep the guest to IPv4", packet)
        elif gate == "policy" and found:
            what = "reaches every local address" if direction == "out" else "is open to all"
            message = f"the guest {what} that no rule stops: {reason}"
            fix = f"set `policy_{direction}: DROP`, on a line with nothing after it"
            yield self._finding("open-policy", line, message, fix, packet)
        elif found:
            kind, message, fix = (_outbound if direction == "out" else _inbound)(passage, found)
            yield self._finding(kind, line, message, fix, packet)

    def _forgeries(self) -> Iterator[Finding]:
        firewall, pins = self._firewall, f"[IPSET ipfilter-{self._firewall.nic.name}]"
        line = firewall.ipfilter.line if firewall.ipfilter else firewall.options["ipfilter"].line
        sent = joined(each for each in self.passages["out"] if each.gate in ("rule", "policy", "ndp"))
        for family in FAMILIES:
            posing = sent & packets(family, src=spans_of(_NEIGHBOURS, family))
            if not self._own[family] and (packet := witness(posing or sent & packets(family), "out")):
                sources = describe_addresses(self._pinned[family], family)
                message = f"the guest can forge its source: it may send as {sources}"
                fix = f"set `ipfilter: 1`, and list the guest's address, and nothing else, in {pins}"
                yield self._finding("forged-source", line, message, fix, packet)
        if not self._pinned[4] and (packet := witness(packets(4), "out")):
            message = f"the guest can send no IPv4 but DHCP: its ipfilter is on, and {pins} has no IPv4 address"
            yield self._finding("no-address", line, message, f"list the guest's address in {pins}", packet)

    def _frames(self) -> Iterator[Finding]:
        leaks = (
            (
                "forged-arp",
                "the guest can claim another's address by ARP",
                frames.forged_arp(self._firewall, self._own[4]),
            ),
            ("forged-mac", "the guest can forge its MAC address", frames.forged_mac(self._firewall)),
            ("tagged-frames", "VLAN-tagged frames skip every rule", frames.tagged_frames(self._firewall)),
        )
        for kind, what, leak in leaks:
            if leak:
                yield self._finding(kind, leak.line, f"{what}: {leak.reason}", leak.fix, leak.packet)


def _outbound(passage: Passage, found: PacketSet) -> tuple[str, str, str]:
    reached = summary(found, "out", most=12)
    dns = union(packets(protocol=protocol, dport=Spans.only(53)) for protocol in (TCP, UDP))
    few = sum(box.sides.dst.size for box in found.compact().boxes) <= _FEW
    if (few and not found - dns) or (_DECLARED.search(passage.line.raw) and not _is_wide(passage, "out")):
        return "exception", f"the guest reaches the local {reached}", "remove the rule if that is not meant"
    fix = "remove the rule, or end it with `# exception` if it is meant" if few else _LOCAL_FIXES[passage.family]
    return "local-reach", f"the guest reaches local IPv{passage.family} addresses: {reached}", fix


def _inbound(passage: Passage, found: PacketSet) -> tuple[str, str, str]:
    message = f"the guest admits {summary(found, 'in')}"
    declared = _DECLARED.search(passage.line.raw)
    if _is_wide(passage, "in") and not declared:
        return "inbound", message, "give the rule a `-source` with the workstation's address"
    if any(box.sides.dport == PORTS for box in found.boxes) and not declared:
        return "inbound", message, "give the rule a protocol and a `-dport`"
    return "inbound-service", message, "remove the rule if that is not meant"


def _is_wide(passage: Passage, direction: Direction) -> bool:
    sides = (box.sides.dst if direction == "out" else box.sides.src for box in passage.packets.boxes)
    return any(side.size > _A_SITE[passage.family] for side in sides)
