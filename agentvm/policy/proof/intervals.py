"""Sets of integers stored as sorted intervals, and their construction from IP networks and IPSETs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from agentvm.policy.evaluator.kernel_rules import IpSet
from agentvm.policy.evaluator.tables import BITS, Family

NetworkLike = IPv4Address | IPv4Network | IPv6Address | IPv6Network | str

_BELOW_ALL_VALUES, _ABOVE_ALL_VALUES = -1, 1 << 129


@dataclass(frozen=True, slots=True)
class IntervalSet:
    # Each interval's start and exclusive end, sorted: 1-3 and 7-9 are (1, 4, 7, 10). Equal sets have equal edges.
    edges: tuple[int, ...] = ()

    @classmethod
    def from_pairs(cls, intervals: Iterable[tuple[int, int]]) -> "IntervalSet":
        """Build a set from inclusive (first, last) pairs, which may overlap and be in any order."""
        edges: list[int] = []
        for first, last in sorted(intervals):
            if edges and first <= edges[-1]:
                edges[-1] = max(edges[-1], last + 1)
            else:
                edges += first, last + 1
        return cls(tuple(edges))

    @classmethod
    def from_values(cls, *values: int) -> "IntervalSet":
        return cls.from_pairs((value, value) for value in values)

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __contains__(self, value: int) -> bool:
        return bisect_right(self.edges, value) % 2 == 1

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], (end - 1 for end in self.edges[1::2]), strict=True)

    def __or__(self, other: "IntervalSet") -> "IntervalSet":
        return IntervalSet.from_pairs([*self, *other])

    def __and__(self, other: "IntervalSet") -> "IntervalSet":
        # Slicing the larger set once per interval of the smaller keeps this fast for a huge IPSET.
        few, many = (self.edges, other.edges) if len(self.edges) < len(other.edges) else (other.edges, self.edges)
        edges: list[int] = []
        for start, end in zip(few[::2], few[1::2], strict=True):
            low, high = bisect_right(many, start), bisect_left(many, end)
            if low % 2:
                edges.append(start)
            edges += many[low:high]
            if high % 2:
                edges.append(end)
        return IntervalSet(tuple(edges))

    def __sub__(self, other: "IntervalSet") -> "IntervalSet":
        return self & IntervalSet((_BELOW_ALL_VALUES, *other.edges, _ABOVE_ALL_VALUES))

    @property
    def first(self) -> int:
        return self.edges[0]

    @property
    def is_single(self) -> bool:
        return len(self.edges) == 2 and self.edges[0] + 1 == self.edges[1]

    @property
    def size(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])


def address_set(networks: Iterable[NetworkLike], family: Family) -> IntervalSet:
    """Return all addresses in the networks of one IP version, `family`. Networks of the other version are ignored."""
    parsed = (each if isinstance(each, IPv4Network | IPv6Network) else ip_network(each) for each in networks)
    in_family = (network for network in parsed if network.version == family)
    return IntervalSet.from_pairs(
        (int(network.network_address), int(network.broadcast_address)) for network in in_family
    )


def ipset_members(ipset: IpSet, family: Family) -> IntervalSet:
    """Return the addresses in an IPSET. The narrowest entry that covers an address includes or excludes it."""
    intervals: list[tuple[int, int]] = []
    enclosing: list[tuple[int, bool]] = []  # (end, is_member) of each entry around `position`, outermost first.
    position = 0

    def advance(to: int) -> None:
        nonlocal position
        while enclosing and position < to:
            end, is_member = enclosing[-1]
            if position < end:
                stop = min(end, to)
                if is_member:
                    intervals.append((position, stop - 1))
                position = stop
            else:
                enclosing.pop()
        position = to

    for (first, length), is_member in sorted(ipset.networks[family].items()):
        advance(first)
        enclosing.append((first + (1 << (BITS[family] - length)), is_member))
    advance(1 << BITS[family])
    return IntervalSet.from_pairs(intervals)
