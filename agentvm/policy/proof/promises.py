"""Promises 1 and 2, decided for every packet: a guest reaches nothing local, and only the declared reach it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, Line, NicFirewall, Packet, Text, compile_firewall
from agentvm.policy.evaluator.names import FAMILIES, Direction, protocols
from agentvm.policy.evaluator.ports import check_ports, load_ports
from agentvm.policy.proof import frames
from agentvm.policy.proof.boxes import PacketSet, packets, union
from agentvm.policy.proof.networks import Network, spans_of
from agentvm.policy.proof.passages import passages
from agentvm.policy.proof.spans import Spans
from agentvm.policy.proof.words import describe, witness


@dataclass(frozen=True)
class Service:
    """Traffic with these peers, whichever side opens it."""

    peers: Collection[Network]
    proto: Literal["tcp", "udp"]
    ports: str  # As in a rule: "22", "80,443" or "60000:61000".

    def packets(self, direction: Direction) -> PacketSet:
        check_ports(self.ports)
        protocol = protocols()[self.proto]
        dport = Spans.of(load_ports(self.ports, protocol))
        return union(
            packets(family, src=peers, protocol=protocol, dport=dport)
            if direction == "in"
            else packets(family, dst=peers, protocol=protocol, dport=dport)
            for family in FAMILIES
            for peers in [spans_of(self.peers, family)]
        )


@dataclass(frozen=True)
class Claim:
    """What one NIC is meant to do. All of IPv6 counts as local, since no stack knows the site's prefix."""

    own: Collection[Network]  # The addresses that it may send from.
    local: Collection[Network]
    exceptions: Collection[Service] = ()  # Local, and to be reached all the same.
    admitted: Collection[Service] = ()  # Who may come in, and on what.


@dataclass(frozen=True)
class Violation:
    promise: Literal[1, 2]
    kind: Literal["local-reach", "forged-source", "inbound", "unknown"]
    nic: str
    line: Line
    packet: Packet  # It gets through, or with the kind `unknown` it may.
    summary: str

    def __str__(self) -> str:
        where = f"{self.line} `{self.line.text}`"
        return f"promise {self.promise} fails on {self.nic}: {self.summary}; for example {self.packet} ({where})"


@dataclass(frozen=True)
class Breach:
    """A way in which one of a stack's machines breaks a promise."""

    machine: str
    promise: int
    cause: str
    example: str  # What gets through.

    def __str__(self) -> str:
        return f"promise {self.promise} fails for {self.machine}: {self.cause}; this gets through: {self.example}"


def prove(
    guest: Text, claims: Mapping[str, Claim], *, nics: Mapping[str, str] | None = None, cluster: Text = ENABLED_CLUSTER
) -> list[Violation]:
    """How a VM's .fw text breaks the claims for its NICs, such as {"net0": claim}. None is a proof.

    Without `nics` and `cluster` the switches outside the text are taken to be on.
    """
    firewall = compile_firewall(cluster, guest, dict.fromkeys(claims, FILTERED_NIC) | dict(nics or {}))
    # A NIC that nothing is claimed for may do nothing.
    nothing = Claim(own=(), local=("0.0.0.0/0",))
    return [each for name, nic in firewall.nics.items() for each in violations(nic, claims.get(name, nothing))]


def violations(firewall: NicFirewall, claim: Claim) -> Iterator[Violation]:
    own = union(packets(family, src=spans_of(claim.own, family)) for family in FAMILIES)
    local = (packets(4, dst=spans_of(claim.local, 4)) | packets(6)) - _all_of(claim.exceptions, "out")
    admitted = _all_of(claim.admitted, "in")
    nic = firewall.nic.name

    directions: tuple[tuple[Direction, Literal[1, 2]], ...] = (("out", 1), ("in", 2))
    for direction, promise in directions:
        for passage in passages(firewall, direction):
            through = passage.packets
            if passage.gate == "unknown":
                if packet := witness(through, direction):
                    yield Violation(promise, "unknown", nic, passage.line, packet, passage.reason)
            elif direction == "in":
                if packet := witness(found := through - admitted, "in"):
                    yield Violation(2, "inbound", nic, passage.line, packet, f"it admits {summary(found, 'in')}")
            else:
                found = through & local
                if packet := witness(found & own or found, "out"):
                    yield Violation(1, "local-reach", nic, passage.line, packet, f"it reaches {summary(found, 'out')}")
                if packet := witness(through - own, "out"):
                    yield Violation(1, "forged-source", nic, passage.line, packet, "it can forge its address")

    leaks = {"ARP": frames.forged_arp(firewall, spans_of(claim.own, 4)), "its MAC": frames.forged_mac(firewall)}
    for what, leak in leaks.items():
        if leak and not firewall.doubt:
            yield Violation(1, "forged-source", nic, leak.line, leak.packet, f"it can forge {what}: {leak.reason}")


def summary(found: PacketSet, direction: Direction, most: int = 4) -> str:
    phrases = describe(found, direction, most)
    return "; ".join(phrases[:3]) + ("; and more" if phrases[3:] else "")


def _all_of(services: Iterable[Service], direction: Direction) -> PacketSet:
    return union(service.packets(direction) for service in services)
