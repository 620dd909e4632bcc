"""The audit of one NIC, which finds the unsafe traffic that a hostile guest could use. It needs no stack file.

Each VM is examined alone, so a clone that still has its original's address in its ipfilter goes unnoticed.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from agentvm.policy.evaluator import Line, NicFirewall, Packet, Problem, Verdict, evaluate
from agentvm.policy.evaluator.tables import DIRECTIONS, FAMILIES, TCP, UDP, Direction
from agentvm.policy.proof import frames
from agentvm.policy.proof.accepted import AcceptedTraffic, accepted_traffic, all_packets
from agentvm.policy.proof.descriptions import describe_addresses, example_packet, summarize_services
from agentvm.policy.proof.edits import Remedy
from agentvm.policy.proof.intervals import IntervalSet, NetworkLike, address_set, ipset_members
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES, ALL_PORTS, PacketSet, packets, union
from agentvm.policy.ranges import ALWAYS_LOCAL


@dataclass(frozen=True)
class AuditFinding:
    kind: str
    nic: str
    line: Line
    message: str
    fix: str
    packet: Packet
    verdict: Verdict  # What Proxmox does with the packet.
    remedy: Remedy | None = None
    # If a rule or a policy accepts too much: the packets in question, and all those that the line accepts.
    traffic: PacketSet = field(default_factory=PacketSet, compare=False)
    accepted: AcceptedTraffic | None = field(default=None, compare=False)

    @property
    def is_whole_rule(self) -> bool:
        """Whether everything that the line accepts is unsafe."""
        return bool(self.accepted and not self.accepted.packets - self.traffic)

    @property
    def is_open_to_all(self) -> bool:
        return bool(self.accepted and _is_wider_than_any_lan(self.accepted, self.packet.direction))

    def as_json(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "nic": self.nic,
            "file": self.line.file,
            "line": self.line.number,
            "text": self.line.text,
            "message": self.message,
            "fix": self.fix,
            "packet": self.packet.as_json(),
            "verdict": self.verdict,
            "remedy": self.remedy and self.remedy.as_json(),
        }


@dataclass(frozen=True)
class AuditReport:
    findings: tuple[AuditFinding, ...]
    notes: tuple[AuditFinding, ...]  # Notes are informative, and do not fail the audit.


# The Teredo and 6to4 ranges do not count as public, because they can tunnel to a local IPv4 address.
_PUBLIC_IPV6 = address_set(["2000::/3"], 6) - address_set(["2001::/32", "2002::/16"], 6)
_EXAMPLE_NEIGHBOURS = ("192.168.1.50", "fd00::50")
_MAX_HAND_PICKED_ADDRESSES = 64  # The audit assumes that a list this short names single hosts, not a whole network.
# No local network has this many addresses, so a rule that matches more is treated as open to everyone.
_MAX_SITE_ADDRESSES = {4: 1 << 25, 6: 1 << 122}
_EXCEPTION_COMMENT = re.compile(r"#\s*exception\b", re.IGNORECASE)
_LOCAL_FIXES = {
    4: "block the local ranges above this rule, or give it a `-dest` of public addresses",
    6: "block the local ranges above this rule, or give it an IPv4 `-dest`",
}


class NicAudit:
    def __init__(self, firewall: NicFirewall, local: Collection[NetworkLike]) -> None:
        self._firewall = firewall
        ipfilter = firewall.ipfilter
        self._allowed_sources = {f: ipset_members(ipfilter, f) for f in FAMILIES} if ipfilter else ALL_ADDRESSES
        self._own_addresses = {
            family: sources if sources.size <= _MAX_HAND_PICKED_ADDRESSES else IntervalSet()
            for family, sources in self._allowed_sources.items()
        }
        # Treat the /64 around each of the guest's IPv6 addresses as its local network.
        lan = IntervalSet.from_pairs(
            (first >> 64 << 64, last | (1 << 64) - 1) for first, last in self._own_addresses[6]
        )
        ipv6 = (ALL_ADDRESSES[6] - _PUBLIC_IPV6) | lan | address_set(local, 6)
        self.local = packets(4, dst=address_set([*ALWAYS_LOCAL, *local], 4)) | packets(6, dst=ipv6)
        self.sendable = union(packets(family, src=sources) for family, sources in self._allowed_sources.items())
        self.accepted_traffic = {direction: accepted_traffic(firewall, direction) for direction in reversed(DIRECTIONS)}

    def finding(self, kind: str, line: Line, message: str, fix: str, packet: Packet) -> AuditFinding:
        verdict = evaluate(self._firewall, packet).verdict
        return AuditFinding(kind, self._firewall.nic.name, line, message, fix, packet, verdict)

    def findings(self) -> Iterator[AuditFinding]:
        for direction, found in self.accepted_traffic.items():
            for traffic in found:
                yield from self._audit_traffic(traffic, direction)
        unfiltered = all(isinstance(each, Problem) for each in self._firewall.chains.values())
        if not self._firewall.load_failure and not unfiltered:
            yield from self._audit_source_addresses()
            yield from self._audit_frames()

    def _audit_traffic(self, traffic: AcceptedTraffic, direction: Direction) -> Iterator[AuditFinding]:
        stage, line, reason = traffic.stage, traffic.line, traffic.reason
        found = traffic.packets & self.local if direction == "out" else traffic.packets
        if not (packet := example_packet(found or traffic.packets, direction)):
            return
        chains = self._firewall.chains[traffic.family]
        if stage == "unknown":
            if not self._firewall.load_failure:  # `file_audit.audit` already reports a failure to load the rules.
                yield self.finding("unknown", line, reason, "write the addresses out, in few rules", packet)
        elif isinstance(chains, Problem):
            both = all(each == chains for each in self._firewall.chains.values())
            message = f"the guest is wholly unfiltered{'' if both else f' over IPv{traffic.family}'}: {reason}"
            yield self.finding("unfiltered", line, message, chains.fix, packet)
        elif stage == "dhcp":
            message = f"the guest can exchange DHCP packets with any address, whatever the rules say: {reason}"
            yield self.finding("dhcp", line, message, "set `dhcp: 0`, and give the guest a static address", packet)
        elif stage == "ndp":
            message = f"the guest can exchange IPv6 neighbour discovery packets, whatever the rules say: {reason}"
            yield self.finding("ndp", line, message, "set `ndp: 0`, and keep the guest to IPv4", packet)
        elif stage == "policy" and found:
            what = "can reach every local address" if direction == "out" else "accepts every connection"
            message = f"the guest {what} that no rule blocks: {reason}"
            fix = f"set `policy_{direction}: DROP`, on a line with nothing after it"
            yield replace(self.finding("open-policy", line, message, fix, packet), traffic=found, accepted=traffic)
        elif found:
            kind, message, fix = (
                _classify_outbound(traffic, found, self.local)
                if direction == "out"
                else _classify_inbound(traffic, found)
            )
            yield replace(self.finding(kind, line, message, fix, packet), traffic=found, accepted=traffic)

    def _audit_source_addresses(self) -> Iterator[AuditFinding]:
        firewall, ipfilter = self._firewall, f"[IPSET ipfilter-{self._firewall.nic.name}]"
        line = firewall.ipfilter.line if firewall.ipfilter else firewall.options["ipfilter"].line
        sent = all_packets(each for each in self.accepted_traffic["out"] if each.stage in ("rule", "policy", "ndp"))
        for family in FAMILIES:
            forged = sent & packets(family, src=address_set(_EXAMPLE_NEIGHBOURS, family))
            if not self._own_addresses[family] and (packet := example_packet(forged or sent & packets(family), "out")):
                sources = describe_addresses(self._allowed_sources[family], family)
                message = f"the guest can pose as another computer: it may send as {sources}"
                fix = f"set `ipfilter: 1`, and list the guest's address, and nothing else, in {ipfilter}"
                yield self.finding("forged-source", line, message, fix, packet)
        if not self._allowed_sources[4] and (packet := example_packet(packets(4), "out")):
            message = f"the guest can send no IPv4 but DHCP: its ipfilter is on, and {ipfilter} has no IPv4 address"
            yield self.finding("no-address", line, message, f"list the guest's address in {ipfilter}", packet)

    def _audit_frames(self) -> Iterator[AuditFinding]:
        forged_arp = frames.forged_arp(self._firewall, self._own_addresses[4])
        leaks = (
            ("forged-arp", "the guest can take over a neighbour's address by ARP", forged_arp),
            ("forged-mac", "the guest can forge its MAC address", frames.forged_mac(self._firewall)),
            (
                "tagged-frames",
                "the guest can get around every rule by adding a VLAN tag",
                frames.tagged_frames(self._firewall),
            ),
        )
        for kind, what, leak in leaks:
            if leak:
                yield self.finding(kind, leak.line, f"{what}: {leak.reason}", leak.fix, leak.packet)


def _classify_outbound(traffic: AcceptedTraffic, found: PacketSet, local: PacketSet) -> tuple[str, str, str]:
    reached = summarize_services(found, "out", local, limit=12)
    dns = union(packets(protocol=protocol, dport=IntervalSet.from_values(53)) for protocol in (TCP, UDP))
    few = sum(pattern.fields.dst.size for pattern in found.compact().patterns) <= _MAX_HAND_PICKED_ADDRESSES
    declared = _EXCEPTION_COMMENT.search(traffic.line.raw) and not _is_wider_than_any_lan(traffic, "out")
    if declared or (few and not found - dns):
        return "exception", f"the guest can reach your network: {reached}", "remove the rule if that is not meant"
    fix = "remove the rule, or end it with `# exception` if it is meant" if few else _LOCAL_FIXES[traffic.family]
    return "local-reach", f"the guest can reach your network over IPv{traffic.family}: {reached}", fix


def _classify_inbound(traffic: AcceptedTraffic, found: PacketSet) -> tuple[str, str, str]:
    message = f"the guest accepts {summarize_services(found, 'in')}"
    declared = _EXCEPTION_COMMENT.search(traffic.line.raw)
    if _is_wider_than_any_lan(traffic, "in") and not declared:
        return "inbound", message, "give the rule a `-source` with the address that needs to connect"
    if any(pattern.fields.dport == ALL_PORTS for pattern in found.patterns) and not declared:
        return "inbound", message, "give the rule a protocol and a `-dport`"
    return "inbound-service", message, "remove the rule if that is not meant"


def _is_wider_than_any_lan(traffic: AcceptedTraffic, direction: Direction) -> bool:
    fields = (pattern.fields.dst if direction == "out" else pattern.fields.src for pattern in traffic.packets.patterns)
    return any(side.size > _MAX_SITE_ADDRESSES[traffic.family] for side in fields)
