"""What becomes of one connection, asked of a stack: each filter on its way has its say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from ipaddress import IPv6Address, ip_address

from agentvm.errors import InputError
from agentvm.policy import fw, relays, rendering
from agentvm.policy.evaluator import ENABLED_CLUSTER, Decision, Line, NicFirewall, Packet, compile_firewall, evaluate
from agentvm.policy.evaluator.addresses import Address
from agentvm.policy.evaluator.names import TCP, UDP
from agentvm.policy.ranges import Ranges
from agentvm.spec import Machine, Stack, names, slots
from agentvm.spec.values import BadValueError, shown

_TARGET = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[^\s:/*]+))(?::(?P<port>[0-9]{1,5}))?(?:/(?P<proto>tcp|udp))?"
)
_FORMS = "write 192.168.1.10:8006, 9.9.9.9:53/udp, [fd00::10]:443 or, behind the gateway, example.org"


@dataclass(frozen=True)
class Question:
    peer: Address | str  # A text is a name.
    port: int  # Of the side that is called.
    protocol: int
    inbound: bool

    @classmethod
    def parse(cls, target: str, *, udp: bool = False, inbound: bool = False) -> "Question":
        found = _TARGET.fullmatch(target.lower())
        peer = _peer(found["v6"] or found["host"]) if found else None
        port = int(found["port"] or (443 if isinstance(peer, str) else 0)) if found else 0
        if not (found and peer and 0 < port < 65536):
            raise InputError(f"{shown(target)} is not an address and a port", _FORMS)
        if udp and found["proto"] == "tcp":
            raise InputError("--udp contradicts /tcp", "give one of the two")
        if inbound and isinstance(peer, str):
            raise InputError("a caller is known by its address, and not by a name", "write one like 192.168.1.50:22")
        return cls(peer, port, UDP if udp or found["proto"] == "udp" else TCP, inbound)

    def about(self, machine: str) -> str:
        ends = f"{self.peer} > {machine}" if self.inbound else f"{machine} > {self.peer}"
        return f"{ends} {'tcp' if self.protocol == TCP else 'udp'}/{self.port}"


@dataclass(frozen=True)
class Hop:
    """One filter's say."""

    machine: str
    packet: Packet
    decision: Decision


def explain(stack: Stack, forges: Ranges, machine: Machine, question: Question) -> list[Hop]:
    """In the order in which they are met. The last is the first that does not accept, if any does not."""
    hops = []
    for hop in _Way(stack, forges, machine).hops(question):
        hops.append(hop)
        if hop.decision.verdict != "ACCEPT":
            break
    return hops


def deciding(hops: list[Hop]) -> Hop:
    """The one that refuses. Where all accept, a list, else the first."""
    if hops[-1].decision.verdict != "ACCEPT":
        return hops[-1]
    lists = [hop for hop in hops if hop.decision.line and hop.decision.line.file.endswith(".acl")]
    return lists[0] if lists else hops[0]


class _Way:
    def __init__(self, stack: Stack, forges: Ranges, machine: Machine) -> None:
        self._stack, self._forges, self._machine = stack, forges, machine

    def hops(self, question: Question) -> Iterator[Hop]:
        if isinstance(question.peer, str):
            return self._to_name(question.peer, question)
        return (self._from if question.inbound else self._to_address)(question.peer, question)

    def _from(self, caller: Address, question: Question) -> Iterator[Hop]:
        machine, (first, last) = self._machine, self._machine.mosh_ports
        is_login = question.port == 22 if question.protocol == TCP else first <= question.port <= last
        if machine.gateway and is_login and caller != machine.router:
            yield self._nic(machine.gateway, caller, question)
            caller = machine.router
        yield self._nic(machine, caller, question)

    def _to_address(self, address: Address, question: Question) -> Iterator[Hop]:
        yield (hop := self._nic(self._machine, address, question))
        if self._machine.gateway and address not in slots.SERVICES:
            hole = f"{address}:{question.port}"
            yield self._listed(hop.packet, hole, "it is a declared hole")
            yield self._nic(self._machine.gateway, address, question)

    def _to_name(self, name: str, question: Question) -> Iterator[Hop]:
        if not self._machine.gateway:
            cause = f"{self._machine.name} is filtered by address, and no name is looked up offline"
            raise InputError(cause, "write an address and a port, such as 203.0.113.10:443")
        forges = self._stack.network.forges
        address = slots.FORGE_ADDRESSES[forges.index(name) + 1] if name in forges else slots.SERVICE
        yield (hop := self._nic(self._machine, address, question))

        guest = self._stack.guests[self._machine.name]
        entries = names.covering(guest.allow, name)
        why = f"`{entries[0]}` is under `allow`" if entries else "`egress` is internet"
        where = "one of the forge ranges" if question.port == 22 else "a public address"
        if question.protocol != TCP or question.port not in (22, 80, 443):
            yield self._refused(hop.packet, "that port is the gateway's own; names are relayed on tcp/443, 80 and 22")
        yield self._listed(hop.packet, name, f"{why}; the name has to resolve to {where}")
        if question.port == 22 and not self._relays.forges:
            yield self._refused(hop.packet, "there are no forge ranges; `agentvm forges refresh` fetches them")

    @property
    def _relays(self) -> relays.Relays:
        return relays.plan_relays(self._stack, self._forges)

    def _listed(self, packet: Packet, what: str, reason: str) -> Hop:
        """As the proxy looks it up."""
        key, lists = f"{what}@{self._machine.name}", relays.lists(self._relays)
        for file, matches in (("exact.acl", key.__eq__), ("endings.acl", key.endswith)):
            for number, entry in enumerate(lists[file], 1):
                if matches(entry):
                    return Hop("gateway", packet, Decision("ACCEPT", Line(file, number, entry), reason))
        return self._refused(packet, f"no entry of {self._machine.name}'s list covers {what}")

    def _refused(self, packet: Packet, reason: str) -> Hop:
        return Hop("gateway", packet, Decision("REJECT", None, reason))

    def _nic(self, machine: Machine, peer: Address, question: Question) -> Hop:
        firewall = self._firewall(machine)
        own = machine.address if peer.version == 4 else IPv6Address(firewall.nic.link_local)
        packet = Packet("out", own, peer, question.protocol, question.port)
        if question.inbound:
            packet = replace(packet, direction="in", src=peer, dst=own)
        decision = evaluate(firewall, packet)
        line = decision.line and replace(decision.line, file=f"{machine.name}.fw")
        return Hop(machine.name, packet, decision._replace(line=line))

    def _firewall(self, machine: Machine) -> NicFirewall:
        text = fw.render(rendering.rules_of(self._stack, machine.name, self._forges))
        return compile_firewall(ENABLED_CLUSTER, text, {"net0": f"virtio={machine.mac},firewall=1"}).nics["net0"]


def _peer(host: str) -> Address | str | None:
    try:
        return ip_address(host)
    except ValueError:
        pass
    try:
        return names.read_entry(host) if "." in host else None
    except BadValueError:
        return None
