"""From a stack to each machine's rules."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from agentvm.policy.model import ADDRESS_PIN, FORGES, SET_PREFIX, Rule, Ruleset, spell
from agentvm.policy.ranges import Ranges, local_ranges, merged, public_ranges, without
from agentvm.spec import Guest, ProxmoxHostSpec, Stack, guest_machine, slots
from agentvm.spec.names import split_hole
from agentvm.spec.slots import Slot

TAGGED_FRAMES = "with sudo it can send VLAN-tagged frames past the firewall, against promise 1"


def guest_rules(stack: Stack, name: str, forges: Ranges) -> Ruleset:
    guest, machine = stack.guests[name], guest_machine(stack, name)
    callers = [IPv4Network(machine.router)] if machine.gateway else stack.network.workstations
    rules = _logins(callers, machine.mosh_ports)
    if machine.gateway:
        rules += _to_gateway(guest) + _to_holes(guest.holes)
        return _closed(guest.address, {}, rules)
    if guest.egress == "none":
        return _closed(guest.address, {}, rules)
    rules += [*_DNS, _outbound(_PUBLIC, "tcp", "443", "HTTPS"), _FORGE_SSH]
    return _closed(guest.address, _internet(stack) | _forges(stack, forges), rules)


def gateway_rules(stack: Stack, forges: Ranges) -> Ruleset:
    """For its outer NIC. A gateway that falls to a guest still reaches nothing local but the holes."""
    network = stack.network
    assert network.gateway_address
    rules = _logins(network.workstations, (Slot(1).mosh[0], Slot(network.slots).mosh[1]))
    rules += [*_DNS, _outbound(_PUBLIC, "tcp", "80,443", "the web"), _FORGE_SSH]
    rules += _to_holes(sorted({hole for guest in stack.guests.values() for hole in guest.holes}))
    return _closed(network.gateway_address, _internet(stack) | _forges(stack, forges), rules)


def builder_rules(stack: Stack) -> Ruleset:
    rules = _inbound(stack.network.workstations, "tcp", "22", "SSH")
    rules += [*_DNS, _outbound(_PUBLIC, "tcp", "80,443", "packages")]
    return _closed(stack.template.address, _internet(stack), rules)


def witness_rules(stack: Stack) -> Ruleset:
    return _closed(stack.template.address, {}, _inbound(stack.network.workstations, "tcp", "22", "SSH"))


def exceptions(stack: Stack, name: str) -> list[str]:
    """What a guest may reach after all. They are shown wherever the guest is."""
    guest = stack.guests[name]
    shared = [
        f"{mount.path} is shared {'writable' if mount.writable else 'read-only'} at {mount.place}"
        for mount in guest.mounts
    ]
    folders = [f"{folder}, against promise 5" for folder in shared]
    tags = [TAGGED_FRAMES] if guest.sudo and can_tag_frames(stack) else []
    return [*_local_services(stack, guest), *tags, *folders]


def can_tag_frames(stack: Stack) -> bool:
    """Whether root in a guest gets past the filter with a VLAN tag. Proxmox's API cannot set what would stop it."""
    return isinstance(stack.host, ProxmoxHostSpec) and not stack.network.isolated


def _local_services(stack: Stack, guest: Guest) -> list[str]:
    if stack.network.isolated:
        return [f"a hole to {hole}" for hole in guest.holes]
    local = local_ranges(stack)
    resolvers = [dns for dns in stack.network.dns if any(dns in network for network in local)]
    return [] if guest.egress == "none" else [f"DNS at the local address {dns}" for dns in resolvers]


def _to_gateway(guest: Guest) -> list[Rule]:
    """The same whatever the list, so that a change of list touches the gateway alone."""
    if guest.egress == "none":
        return []
    service = str(slots.SERVICE)
    return [
        _outbound(service, "udp", "53", "exception: the gateway's resolver"),
        _outbound(service, "tcp", f"53,80,443,{slots.API_PORT}", "exception: the gateway's relays"),
        _outbound(str(slots.FORGE_ADDRESSES), "tcp", "22,80,443", "exception: the gateway's forge relays"),
    ]


def _to_holes(holes: Iterable[str]) -> list[Rule]:
    return [_outbound(str(address), "tcp", str(port), "exception: a hole") for address, port in map(split_hole, holes)]


def _forges(stack: Stack, forges: Ranges) -> dict[str, Ranges]:
    return {FORGES: without(forges, local_ranges(stack))}


def _logins(callers: Iterable[IPv4Network], mosh: tuple[int, int]) -> list[Rule]:
    return _inbound(callers, "tcp", "22", "SSH") + _inbound(callers, "udp", f"{mosh[0]}:{mosh[1]}", "Mosh")


def _internet(stack: Stack) -> dict[str, Ranges]:
    return {"dns": merged(map(IPv4Network, stack.network.dns)), "public": public_ranges(local_ranges(stack))}


def _closed(address: IPv4Address, ipsets: dict[str, Ranges], rules: list[Rule]) -> Ruleset:
    # The policy would drop the rest as well, but a refusal spares the agent a timeout.
    rest = Rule(direction="OUT", action="REJECT", comment="all else")
    return Ruleset(ipsets={ADDRESS_PIN: (IPv4Network(address),)} | ipsets, rules=(*rules, rest))


def _inbound(callers: Iterable[IPv4Network], proto: Literal["tcp", "udp"], dport: str, comment: str) -> list[Rule]:
    return [
        Rule(direction="IN", action="ACCEPT", source=spell(source), proto=proto, dport=dport, comment=comment)
        for source in callers
    ]


def _outbound(dest: str, proto: Literal["tcp", "udp"], dport: str, comment: str) -> Rule:
    # An accept always names IPv4 addresses: without any it would match IPv6 too.
    return Rule(direction="OUT", action="ACCEPT", dest=dest, proto=proto, dport=dport, comment=comment)


_PUBLIC = f"{SET_PREFIX}public"
_DNS = (_outbound(f"{SET_PREFIX}dns", "udp", "53", "DNS"), _outbound(f"{SET_PREFIX}dns", "tcp", "53", "DNS"))
_FORGE_SSH = _outbound(SET_PREFIX + FORGES, "tcp", "22", "git over SSH")
