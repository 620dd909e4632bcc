"""Proving security promises 1 (a VM reaches no local address) and 2 (only declared traffic reaches the VM)."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, FwText, Line, NicFirewall, Packet, compile_firewall
from agentvm.policy.evaluator.ports import load_ports, validate_ports
from agentvm.policy.evaluator.tables import FAMILIES, Direction, protocols
from agentvm.policy.proof import frames
from agentvm.policy.proof.accepted import accepted_traffic
from agentvm.policy.proof.descriptions import example_packet, summarize
from agentvm.policy.proof.intervals import IntervalSet, NetworkLike, address_set
from agentvm.policy.proof.packet_sets import PacketSet, packets, union


@dataclass(frozen=True)
class Service:
    """The connections between a VM's NIC and any address in `peers` whose destination port is in `ports`."""

    peers: Collection[NetworkLike]
    proto: Literal["tcp", "udp"]
    ports: str  # Written as in a rule: "22", "80,443" or "60000:61000".

    def packets(self, direction: Direction) -> PacketSet:
        validate_ports(self.ports)
        protocol = protocols()[self.proto]
        dport = IntervalSet.from_pairs(load_ports(self.ports, protocol))
        peer_field = "src" if direction == "in" else "dst"
        return union(
            packets(family, protocol=protocol, dport=dport, **{peer_field: address_set(self.peers, family)})
            for family in FAMILIES
        )


@dataclass(frozen=True)
class ExpectedTraffic:
    """The traffic that one NIC is meant to allow. All IPv6 counts as local, as the LAN's IPv6 prefix is unknown."""

    own: Collection[NetworkLike]  # The source addresses that the NIC may use.
    local: Collection[NetworkLike]
    exceptions: Collection[Service] = ()  # The only services at `local` addresses that the NIC may reach.
    admitted: Collection[Service] = ()  # The inbound connections that are allowed.


@dataclass(frozen=True)
class Violation:
    """A way in which one NIC allows more than it is meant to, with the line that is responsible."""

    promise: Literal[1, 2]
    kind: Literal["local-reach", "forged-source", "inbound", "unknown"]
    nic: str
    line: Line
    packet: Packet  # An example that gets through. If `kind` is "unknown", its verdict is uncertain.
    summary: str


@dataclass(frozen=True)
class Breach:
    """A way in which one of a stack's machines breaks one of agentvm's numbered security promises."""

    machine: str
    promise: int
    cause: str
    example: str  # Describes traffic that gets through.

    def __str__(self) -> str:
        return f"promise {self.promise} fails for {self.machine}: {self.cause}; this gets through: {self.example}"


def prove(
    guest: FwText,
    expected: Mapping[str, ExpectedTraffic],
    *,
    nics: Mapping[str, str] | None = None,
    cluster: FwText = ENABLED_CLUSTER,
) -> list[Violation]:
    """Return each way in which a VM's .fw text lets a NIC do more than `expected[nic]`. An empty list means safe.

    By default, the firewall is assumed to be enabled in the datacenter and on each NIC.
    """
    firewall = compile_firewall(cluster, guest, dict.fromkeys(expected, FILTERED_NIC) | dict(nics or {}))
    no_traffic = ExpectedTraffic(own=(), local=("0.0.0.0/0",))
    return [
        each for name, nic in firewall.nics.items() for each in _nic_violations(nic, expected.get(name, no_traffic))
    ]


def _nic_violations(firewall: NicFirewall, expectation: ExpectedTraffic) -> Iterator[Violation]:
    own = union(packets(family, src=address_set(expectation.own, family)) for family in FAMILIES)
    exceptions = union(service.packets("out") for service in expectation.exceptions)
    local = packets(4, dst=address_set(expectation.local, 4)) | packets(6)
    admitted = union(service.packets("in") for service in expectation.admitted)
    nic = firewall.nic.name

    directions: tuple[tuple[Direction, Literal[1, 2]], ...] = (("out", 1), ("in", 2))
    for direction, promise in directions:
        for traffic in accepted_traffic(firewall, direction):
            accepted, line = traffic.packets, traffic.line
            if traffic.stage == "unknown":
                if packet := example_packet(accepted, direction):
                    yield Violation(promise, "unknown", nic, line, packet, traffic.reason)
            elif direction == "in":
                if packet := example_packet(found := accepted - admitted, "in"):
                    yield Violation(2, "inbound", nic, line, packet, f"it admits {summarize(found, 'in')}")
            else:
                found = (accepted & local) - exceptions
                if packet := example_packet(found & own or found, "out"):
                    yield Violation(1, "local-reach", nic, line, packet, f"it reaches {summarize(found, 'out')}")
                if packet := example_packet(accepted - own, "out"):
                    yield Violation(1, "forged-source", nic, line, packet, "it can forge its address")

    forged_arp = frames.forged_arp(firewall, address_set(expectation.own, 4))
    for what, leak in (("ARP", forged_arp), ("its MAC", frames.forged_mac(firewall))):
        if leak and not firewall.load_failure:
            yield Violation(1, "forged-source", nic, leak.line, leak.packet, f"it can forge {what}: {leak.reason}")
