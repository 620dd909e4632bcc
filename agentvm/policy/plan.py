"""From a stack to each machine's rules."""

from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from agentvm.policy.model import ADDRESS_PIN, FORGES, SET_PREFIX, Rule, Ruleset, spell
from agentvm.policy.ranges import Ranges, local_ranges, merged, public_ranges, without
from agentvm.spec import Stack

MOSH_PORTS = "60000:61000"


def guest_rules(stack: Stack, name: str, forges: Ranges) -> Ruleset:
    guest = stack.guests[name]
    rules = [*_inbound(stack, "tcp", "22", "SSH"), *_inbound(stack, "udp", MOSH_PORTS, "Mosh")]
    if guest.egress == "none":
        return _closed(guest.address, {}, rules)
    rules += [
        *_DNS,
        _outbound("public", "tcp", "443", "HTTPS"),
        _outbound(FORGES, "tcp", "22", "git over SSH"),
    ]
    return _closed(guest.address, _internet(stack) | {FORGES: without(forges, local_ranges(stack))}, rules)


def builder_rules(stack: Stack) -> Ruleset:
    rules = [*_inbound(stack, "tcp", "22", "SSH"), *_DNS, _outbound("public", "tcp", "80,443", "packages")]
    return _closed(stack.template.address, _internet(stack), rules)


def exceptions(stack: Stack, name: str) -> list[str]:
    """The local services that a guest may reach after all. They are shown wherever the guest is."""
    if stack.guests[name].egress == "none":
        return []
    local = local_ranges(stack)
    resolvers = [dns for dns in stack.network.dns if any(dns in network for network in local)]
    return [f"DNS at the local address {dns}" for dns in resolvers]


def _internet(stack: Stack) -> dict[str, Ranges]:
    return {"dns": merged(map(IPv4Network, stack.network.dns)), "public": public_ranges(local_ranges(stack))}


def _closed(address: IPv4Address, ipsets: dict[str, Ranges], rules: list[Rule]) -> Ruleset:
    # The policy would drop the rest as well, but a refusal spares the agent a timeout.
    rest = Rule(direction="OUT", action="REJECT", comment="all else")
    return Ruleset(ipsets={ADDRESS_PIN: (IPv4Network(address),)} | ipsets, rules=(*rules, rest))


def _inbound(stack: Stack, proto: Literal["tcp", "udp"], dport: str, comment: str) -> list[Rule]:
    return [
        Rule(direction="IN", action="ACCEPT", source=spell(source), proto=proto, dport=dport, comment=comment)
        for source in stack.network.workstations
    ]


def _outbound(ipset: str, proto: Literal["tcp", "udp"], dport: str, comment: str) -> Rule:
    # An accept always names an IPv4 set: without an address it would match IPv6 too.
    dest = SET_PREFIX + ipset
    return Rule(direction="OUT", action="ACCEPT", dest=dest, proto=proto, dport=dport, comment=comment)


_DNS = (_outbound("dns", "udp", "53", "DNS"), _outbound("dns", "tcp", "53", "DNS"))
