"""Classifying IPv4 addresses as local or public."""

from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Network, collapse_addresses

from agentvm.spec import ProxmoxHostSpec, Stack

ALWAYS_LOCAL = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # Carrier-grade NAT, and Tailscale.
        "127.0.0.0/8",
        "169.254.0.0/16",  # Link-local, including cloud metadata services.
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
    )
)

Ranges = tuple[IPv4Network, ...]


def local_ranges(stack: Stack) -> Ranges:
    """Return the private ranges, plus the stack's own subnet, workstations, hypervisor and `network.local`."""
    network = stack.network
    own = [network.subnet, *network.workstations, *network.local]
    if isinstance(stack.host, ProxmoxHostSpec) and stack.host.address:
        own.append(IPv4Network(stack.host.address))
    return merge_ranges([*ALWAYS_LOCAL, *own])


def merge_ranges(ranges: Iterable[IPv4Network]) -> Ranges:
    """Return the same addresses in the fewest ranges. A duplicate entry in a set halts Proxmox's firewall update."""
    return tuple(collapse_addresses(ranges))


@cache
def subtract_ranges(ranges: Ranges, excluded: Ranges) -> Ranges:
    import netaddr  # Imported late because it is slow to load, and most commands do not need it.

    remaining = netaddr.IPSet([str(each) for each in ranges]) - netaddr.IPSet([str(each) for each in excluded])
    return tuple(IPv4Network(str(network)) for network in remaining.iter_cidrs())


def public_ranges(local: Ranges) -> Ranges:
    return subtract_ranges((IPv4Network("0.0.0.0/0"),), local)
