"""Explaining what happens to one connection in a stack, by evaluating each filter that it passes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import IPv6Address, ip_address

from agentvm.agents.providers import PROVIDERS
from agentvm.errors import InputError
from agentvm.policy import fw, relays, rendering, requests
from agentvm.policy.access import during_setup_of
from agentvm.policy.evaluator import ENABLED_CLUSTER, Decision, Line, Packet, compile_firewall, evaluate
from agentvm.policy.evaluator.addresses import Address
from agentvm.policy.evaluator.tables import TCP, UDP
from agentvm.policy.ranges import Ranges
from agentvm.spec import Machine, Stack, grantable, names, registries, slots
from agentvm.spec.values import BadValueError, quote

_TARGET = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[^\s:/*]+))(?::(?P<port>[0-9]{1,5}))?(?:/(?P<proto>tcp|udp))?"
)
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>\[[^]]+\]|[^\s:/?#@]+)(?::(?P<port>\d+))?(?P<path>[/?][!-\"$-~]*|)(?:#.*)?",
    re.IGNORECASE,
)
_TARGET_FIX = "write 192.168.1.10:8006, 9.9.9.9:53/udp, [fd00::10]:443 or, behind the gateway, example.org"


@dataclass(frozen=True)
class ConnectionQuery:
    """A connection that the user asks about, between one of the stack's machines and a peer."""

    peer: Address | str  # A string is a host name.
    port: int  # The destination port.
    protocol: int
    inbound: bool
    method: str | None = None  # Set, with the path, if the question is about one HTTP request.
    path: str = "/"

    @classmethod
    def parse(
        cls, target: str, method: str | None = None, *, udp: bool = False, inbound: bool = False
    ) -> "ConnectionQuery":
        if url := _URL.fullmatch(target):
            port = url["port"] or ("443" if url["scheme"].lower() == "https" else "80")
            connection = cls.parse(f"{url['host']}:{port}/tcp", udp=udp, inbound=inbound)
            if not re.fullmatch("[A-Z]{1,16}", method := method or "GET"):
                raise InputError(f"{quote(method)} is not an HTTP method", "write one such as GET or PUT")
            return replace(connection, method=method, path="/" + url["path"].removeprefix("/"))
        if method:
            raise InputError(f"{quote(target)} is not a URL", "write one like https://example.org/path")
        found = _TARGET.fullmatch(target.lower())
        peer = _parse_peer(found["v6"] or found["host"]) if found else None
        port = int(found["port"] or (443 if isinstance(peer, str) else 0)) if found else 0
        if not (found and peer and 0 < port < 65536):
            raise InputError(f"{quote(target)} is not an address and a port", _TARGET_FIX)
        if udp and found["proto"] == "tcp":
            raise InputError("--udp contradicts /tcp", "give one of the two")
        if inbound and isinstance(peer, str):
            raise InputError(
                "an inbound connection needs a source address, not a name", "write one like 192.168.1.50:22"
            )
        return cls(peer, port, UDP if udp or found["proto"] == "udp" else TCP, inbound)

    def about(self, machine: str) -> str:
        ends = f"{self.peer} > {machine}" if self.inbound else f"{machine} > {self.peer}"
        return f"{ends} {'tcp' if self.protocol == TCP else 'udp'}/{self.port}" + (
            f", {self.method} {self.path}" if self.method else ""
        )


@dataclass(frozen=True)
class Hop:
    """The decision of one filter on the connection's path."""

    machine: str
    packet: Packet
    decision: Decision


def explain(stack: Stack, forges: Ranges, machine: Machine, query: ConnectionQuery) -> list[Hop]:
    """Return each filter's decision in path order, stopping at the first filter that does not accept.

    The decisions are those that hold for the agent. A refusal says so if a repository's set-up is exempt from it.
    """
    *passed, last = _trace(stack, forges, machine, query)
    if last.decision.verdict != "ACCEPT" and (repositories := list(_setups_allowing(stack, forges, machine, query))):
        reason = f"{last.decision.reason}; `setup_allow` opens it {during_setup_of(' or '.join(repositories))}"
        last = replace(last, decision=last.decision._replace(reason=reason))
    return [*passed, last]


def _setups_allowing(stack: Stack, forges: Ranges, machine: Machine, query: ConnectionQuery) -> Iterator[str]:
    for repository, entries in grantable.during_setup(stack, machine.name).items():
        guest = stack.guests[machine.name]
        guests = stack.guests | {machine.name: guest.model_copy(update={"allow": guest.allow + entries})}
        if _trace(stack.model_copy(update={"guests": guests}), forges, machine, query)[-1].decision.verdict == "ACCEPT":
            yield repository


def _trace(stack: Stack, forges: Ranges, machine: Machine, query: ConnectionQuery) -> list[Hop]:
    hops = []
    for hop in _ConnectionTracer(stack, forges, machine).hops(query):
        hops.append(hop)
        if hop.decision.verdict != "ACCEPT":
            break
    return hops


def deciding_hop(hops: list[Hop]) -> Hop:
    """Return the hop to show the user: the one that refuses, or else the gateway's proxy, or else the first hop."""
    if hops[-1].decision.verdict != "ACCEPT":
        return hops[-1]
    lists = [hop for hop in hops if hop.decision.line and hop.decision.line.file.endswith((".acl", ".map"))]
    return lists[-1] if lists else hops[0]


class _ConnectionTracer:
    def __init__(self, stack: Stack, forges: Ranges, machine: Machine) -> None:
        self._stack, self._forges, self._machine = stack, forges, machine

    def hops(self, query: ConnectionQuery) -> Iterator[Hop]:
        if isinstance(query.peer, str):
            return self._trace_to_name(query.peer, query)
        return self._trace_inbound(query.peer, query) if query.inbound else self._trace_to_address(query.peer, query)

    def _trace_inbound(self, source: Address, query: ConnectionQuery) -> Iterator[Hop]:
        machine, (first, last) = self._machine, self._machine.mosh_ports
        is_login = query.port == 22 if query.protocol == TCP else first <= query.port <= last
        if machine.gateway and is_login and source != machine.router:
            yield self._firewall_hop(machine.gateway, source, query)
            source = machine.router
        yield self._firewall_hop(machine, source, query)

    def _trace_to_address(self, address: Address, query: ConnectionQuery) -> Iterator[Hop]:
        yield (hop := self._firewall_hop(self._machine, address, query))
        if self._machine.gateway and address not in slots.SERVICES and address not in slots.ANSWERS:
            yield self._proxy_hop(hop.packet, f"{address}:{query.port}", "it is a declared hole")
            yield self._firewall_hop(self._machine.gateway, address, query)
        elif self._machine.gateway and (address, query.port) == (slots.SERVICE, slots.API_PORT):
            yield self._relay_hop(hop.packet, query)

    def _relay_hop(self, packet: Packet, query: ConnectionQuery) -> Hop:
        """Decide as the API relay does, apart from its checks of a request's headers and body."""
        guest, path = self._machine.name, query.path.partition("?")[0]
        asked = [
            each for each in PROVIDERS.values() if not query.method or (query.method == "POST" and path in each.paths)
        ]
        if not asked:
            return self._proxy_reject(packet, "the API relay passes only a POST that calls a model")
        if not (granted := [each for each in self._stack.keys_of(guest) if each in asked]):
            lacked = " or ".join(each.name for each in asked)
            return self._proxy_reject(packet, f"`api_key` does not give {guest} the key for {lacked}")
        entry = f"{relays.key_grant(granted[0].name)}@{guest}"
        line = Line("grants.acl", relays.proxy_lists(self._relays)["grants.acl"].index(entry) + 1, entry)
        reason = f"the API relay adds the key for {' and '.join(each.name for each in granted)} to each safe call"
        return Hop("gateway", packet, Decision("ACCEPT", line, reason))

    def _trace_to_name(self, name: str, query: ConnectionQuery) -> Iterator[Hop]:
        if not self._machine.gateway:
            cause = f"{self._machine.name} is filtered by address, and no name is looked up offline"
            raise InputError(cause, "write an address and a port, such as 203.0.113.10:443")
        forges = self._stack.network.forges
        address = slots.FORGE_ADDRESSES[forges.index(name) + 1] if name in forges else slots.WEB
        yield (hop := self._firewall_hop(self._machine, address, query))

        guest = self._stack.guests[self._machine.name]
        entries = names.entries_allowing(guest.allow, name)
        explanation = f"`{entries[0]}` is under `allow`" if entries else "`egress` is internet"
        where = "one of the forge ranges" if query.port == 22 else "a public address"
        listed = self._proxy_hop(hop.packet, name, f"{explanation}; the name has to resolve to {where}")
        yield listed if query.port == 22 else self._reader_hop(listed, name, query)
        if query.port == 22 and not self._relays.forges:
            yield self._proxy_reject(hop.packet, "there are no forge ranges; `agentvm forges refresh` fetches them")

    @cached_property
    def _relays(self) -> relays.Relays:
        return relays.plan_relays(self._stack, self._forges)

    def _proxy_hop(self, packet: Packet, target: str, reason: str) -> Hop:
        """Decide as the gateway's proxy does, by looking the target up in this guest's allowlist entries."""
        key, lists = f"{target}@{self._machine.name}", relays.proxy_lists(self._relays)
        for file, matches in (("exact.acl", key.__eq__), ("endings.acl", key.endswith)):
            for number, entry in enumerate(lists[file], 1):
                if matches(entry):
                    return Hop("gateway", packet, Decision("ACCEPT", Line(file, number, entry), reason))
        reason = f"no entry of {self._machine.name}'s list covers {target}"
        if url := relays.relayed_urls(self._relays.guests[self._machine.name].api_key).get(target):
            reason += f"; it calls the model through {url}, which adds the API key"
        return self._proxy_reject(packet, reason)

    def _reader_hop(self, listed: Hop, name: str, query: ConnectionQuery) -> Hop:
        """Decide as the proxy does for a registry or a service. For any other name, `listed` is its decision."""
        guest, plan = self._machine.name, self._relays
        is_listed, lists = listed.decision.verdict == "ACCEPT", relays.proxy_lists(plan)
        is_served = f"{name}@{guest}" in lists["served.acl"]
        preset = registries.preset_by_host().get(name) if f"{name}@{guest}" not in lists["uploads.acl"] else None
        if not (is_served or (is_listed and preset)):
            return listed
        if not query.method:
            how = "read-only" if is_listed and preset else "served" if is_listed else "only partly reachable"
            reason = f"it is {how}, so give a method and a URL to ask about a request"
            reason = f"{listed.decision.reason}; {reason}" if is_listed else reason
            line = listed.decision.line or Line("served.acl", lists["served.acl"].index(f"{name}@{guest}") + 1, name)
            return Hop("gateway", listed.packet, Decision("ACCEPT", line, reason))
        registry_rules = requests.registry_rules() if is_listed and preset else []
        for file, rules in (("service-rules.map", plan.service_rules()), ("registry-rules.map", registry_rules)):
            if rule := requests.judge(rules, guest, query.method, name, query.path):
                reason = f"the rule {rule.name} passes it" + ", if its query is safe" * (rule.kind == "graphql")
                line = Line(file, rules.index(rule) + 1, rule.line)
                return Hop("gateway", listed.packet, Decision("ACCEPT", line, reason))
        if is_listed and preset:
            return self._proxy_reject(listed.packet, f"{name} is read-only, since `upload` does not have `{preset}`")
        uncovered = f"no service of {guest}'s covers the request, and it is not a read of a registry's bucket"
        return listed if is_listed else self._proxy_reject(listed.packet, uncovered)

    def _proxy_reject(self, packet: Packet, reason: str) -> Hop:
        return Hop("gateway", packet, Decision("REJECT", None, reason))

    def _firewall_hop(self, machine: Machine, peer: Address, query: ConnectionQuery) -> Hop:
        text = fw.render(rendering.rules_of(self._stack, machine.name, self._forges))
        firewall = compile_firewall(ENABLED_CLUSTER, text, {"net0": f"virtio={machine.mac},firewall=1"}).nics["net0"]
        own = machine.address if peer.version == 4 else IPv6Address(firewall.nic.link_local)
        packet = Packet("out", own, peer, query.protocol, query.port)
        if query.inbound:
            packet = replace(packet, direction="in", src=peer, dst=own)
        decision = evaluate(firewall, packet)
        line = decision.line and replace(decision.line, file=f"{machine.name}.fw")
        return Hop(machine.name, packet, decision._replace(line=line))


def _parse_peer(host: str) -> Address | str | None:
    try:
        return ip_address(host)
    except ValueError:
        pass
    try:
        return names.normalise_allow_entry(host) if "." in host else None
    except BadValueError:
        return None
