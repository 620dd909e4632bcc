"""Addresses as spans: from networks, and from an IPSET."""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from agentvm.policy.evaluator.ipsets import IpSet
from agentvm.policy.evaluator.names import BITS, Family
from agentvm.policy.proof.spans import Spans

Network = IPv4Address | IPv4Network | IPv6Address | IPv6Network | str


def spans_of(networks: Iterable[Network], family: Family) -> Spans:
    """Those of that family."""
    parsed = (each if isinstance(each, IPv4Network | IPv6Network) else ip_network(each) for each in networks)
    own = (network for network in parsed if network.version == family)
    return Spans.of((int(network.network_address), int(network.broadcast_address)) for network in own)


def members(ipset: IpSet, family: Family) -> Spans:
    return _flatten(ipset.networks[family], BITS[family])


def _flatten(networks: Mapping[tuple[int, int], bool], bits: int) -> Spans:
    """One sweep from low to high. Networks nest or are apart, so the innermost open one decides."""
    spans: list[tuple[int, int]] = []
    enclosing: list[tuple[int, bool]] = []  # Where each ends, and whether it is a match.
    position = 0

    def advance(to: int) -> None:
        nonlocal position
        while enclosing and position < to:
            end, match = enclosing[-1]
            if position < end:
                stop = min(end, to)
                spans.extend([(position, stop - 1)] if match else [])
                position = stop
            else:
                enclosing.pop()
        position = to

    for (first, length), match in sorted(networks.items()):
        advance(first)
        enclosing.append((first + (1 << (bits - length)), match))
    advance(1 << bits)
    return Spans.of(spans)
