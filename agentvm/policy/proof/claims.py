"""What a stack promises of each machine's NIC.

The plan says the same a second time, as rules. The proof holds one against the other, so they must not come to
share it: not even the list of local ranges.
"""

from collections.abc import Iterable
from ipaddress import IPv4Network

from agentvm.policy.proof.networks import Network
from agentvm.policy.proof.promises import Claim, Service
from agentvm.spec import Guest, Machine, ProxmoxHostSpec, Stack, slots
from agentvm.spec.machine import BUILDER, GATEWAY
from agentvm.spec.names import split_hole

_EVERYWHERE = (IPv4Network("0.0.0.0/0"),)
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
_SPECIAL = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "198.18.0.0/15", "224.0.0.0/4", "240.0.0.0/4")
_NEVER_PUBLIC = tuple(map(IPv4Network, _PRIVATE + _SPECIAL))


def local_networks(stack: Stack) -> list[Network]:
    network = stack.network
    hypervisor = stack.host.address if isinstance(stack.host, ProxmoxHostSpec) else None
    return [*_NEVER_PUBLIC, network.subnet, *network.workstations, *network.local, *filter(None, [hypervisor])]


def claim_of(stack: Stack, machine: Machine) -> Claim:
    """For net0, which on the gateway is the outer NIC."""
    network, own = stack.network, [machine.address]
    local, dns = local_networks(stack), [Service(network.dns, "udp", "53"), Service(network.dns, "tcp", "53")]
    if machine.name == BUILDER:
        return Claim(own, local, dns, [Service(network.workstations, "tcp", "22")])
    if machine.name == GATEWAY:
        holes = _holes({hole for guest in stack.guests.values() for hole in guest.holes})
        mosh = [slot.mosh for slot in slots.first_slots(network.slots)]
        return Claim(own, local, dns + holes, _logins(network.workstations, mosh))
    guest = stack.guests[machine.name]
    if machine.gateway:
        return Claim(own, _EVERYWHERE, _behind_gateway(guest), _logins([machine.router], [machine.mosh_ports]))
    logins = _logins(network.workstations, [machine.mosh_ports])
    return Claim(own, _EVERYWHERE, (), logins) if guest.egress == "none" else Claim(own, local, dns, logins)


def _behind_gateway(guest: Guest) -> list[Service]:
    services = [
        Service([slots.SERVICE], "udp", "53"),
        Service([slots.SERVICE], "tcp", f"53,80,443,{slots.API_PORT}"),
        Service([slots.FORGE_ADDRESSES], "tcp", "22,80,443"),
    ]
    return _holes(guest.holes) + ([] if guest.egress == "none" else services)


def _holes(holes: Iterable[str]) -> list[Service]:
    return [Service([address], "tcp", str(port)) for address, port in map(split_hole, holes)]


def _logins(callers: Iterable[Network], mosh: Iterable[tuple[int, int]]) -> list[Service]:
    peers = list(callers)
    return [Service(peers, "tcp", "22"), *(Service(peers, "udp", f"{first}:{last}") for first, last in mosh)]
