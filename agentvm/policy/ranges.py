"""Which addresses are local, and so which are public."""

from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Network
from typing import TYPE_CHECKING

from agentvm.spec import ProxmoxHostSpec, Stack

if TYPE_CHECKING:
    import netaddr

ALWAYS_LOCAL = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # Carrier-grade NAT, and Tailscale.
        "127.0.0.0/8",
        "169.254.0.0/16",  # Link-local, with the clouds' metadata services.
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
    )
)

Ranges = tuple[IPv4Network, ...]


def local_ranges(stack: Stack) -> Ranges:
    """The private ranges, and all that the stack shows to be the owner's even though it is public."""
    network = stack.network
    own = [network.subnet, *network.workstations, *network.local]
    if isinstance(stack.host, ProxmoxHostSpec) and stack.host.address:
        own.append(IPv4Network(stack.host.address))
    return merged([*ALWAYS_LOCAL, *own])


def merged(ranges: Iterable[IPv4Network]) -> Ranges:
    """The same addresses in the fewest ranges. Two entries for one network halt Proxmox's update."""
    return _ranges(_set(ranges))


@cache
def without(ranges: Ranges, excluded: Ranges) -> Ranges:
    return _ranges(_set(ranges) - _set(excluded))


def public_ranges(local: Ranges) -> Ranges:
    return without((IPv4Network("0.0.0.0/0"),), local)


def _set(ranges: Iterable[IPv4Network]) -> "netaddr.IPSet":
    import netaddr  # Every command loads this module, and few reckon with ranges.

    return netaddr.IPSet([str(network) for network in ranges])


def _ranges(addresses: "netaddr.IPSet") -> Ranges:
    return tuple(IPv4Network(str(network)) for network in addresses.iter_cidrs())
