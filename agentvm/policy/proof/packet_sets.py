"""Sets of packets, with exact union, intersection and difference."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agentvm.policy.evaluator import Packet
from agentvm.policy.evaluator.tables import BITS, FAMILIES, Family
from agentvm.policy.proof.intervals import IntervalSet

ALL_PROTOCOLS, ALL_PORTS = IntervalSet.from_pairs([(0, 255)]), IntervalSet.from_pairs([(0, 65535)])
ALL_ADDRESSES = {family: IntervalSet.from_pairs([(0, 2 ** BITS[family] - 1)]) for family in FAMILIES}


class HeaderFields(NamedTuple):
    """The values allowed in each packet header field. `PacketPattern.without` splits a pattern in this field order.

    `protocol` must come first, so that protocols without ports are split off before the ports are split. Otherwise a
    pattern could describe packets that do not exist, such as GRE to port 22.
    """

    protocol: IntervalSet
    dport: IntervalSet  # For ICMP, this holds 256 * type + code.
    sport: IntervalSet
    dst: IntervalSet
    src: IntervalSet


class PacketPattern(NamedTuple):
    """All packets of one address family whose header fields each have one of the allowed values."""

    family: Family
    fields: HeaderFields

    def intersection(self, other: "PacketPattern") -> "PacketPattern | None":
        if self.family != other.family:
            return None
        shared = []
        for mine, others in zip(self.fields, other.fields, strict=True):
            if not (values := mine & others):
                return None
            shared.append(values)
        return PacketPattern(self.family, HeaderFields(*shared))

    @property
    def service(self) -> tuple[Family, int, int] | None:
        """Its destination's address and port, if it has only one of each."""
        dst, dport = self.fields.dst, self.fields.dport
        return (self.family, dst.first, dport.first) if dst.is_single and dport.is_single else None

    def without(self, other: "PacketPattern") -> Iterator["PacketPattern"]:
        if not (shared := self.intersection(other)):
            yield self
            return
        for index, (mine, inside) in enumerate(zip(self.fields, shared.fields, strict=True)):
            if mine != inside:
                fields = (*shared.fields[:index], mine - inside, *self.fields[index + 1 :])
                yield PacketPattern(self.family, HeaderFields._make(fields))


class PatternIndex:
    """Patterns in their order. A gateway may have thousands of holes, which must not each be compared with all."""

    def __init__(self, patterns: Iterable[PacketPattern] = ()) -> None:
        self.patterns: list[PacketPattern] = []
        self._positions: dict[object, list[int]] = {}
        self.extend(patterns)

    def extend(self, patterns: Iterable[PacketPattern]) -> None:
        for pattern in patterns:
            self._positions.setdefault(pattern.service, []).append(len(self.patterns))
            self.patterns.append(pattern)

    def near(self, pattern: PacketPattern) -> list[PacketPattern]:
        """Return the patterns that may overlap this one."""
        if not (service := pattern.service):
            return self.patterns
        positions = heapq.merge(self._positions.get(service, ()), self._positions.get(None, ()))
        return [self.patterns[position] for position in positions]

    def outside(self, pattern: PacketPattern) -> list[PacketPattern]:
        """Return the parts of this pattern that none of the index's covers."""
        pieces = [pattern]
        for removed in self.near(pattern):
            pieces = [piece for each in pieces for piece in each.without(removed)]
        return pieces


@dataclass(frozen=True, eq=False)
class PacketSet:
    """A set of packets, stored as patterns that do not overlap. It does not record their direction."""

    patterns: tuple[PacketPattern, ...] = ()

    @cached_property
    def index(self) -> PatternIndex:
        return PatternIndex(self.patterns)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __contains__(self, packet: Packet) -> bool:
        dport = packet.icmp_type << 8 | packet.icmp_code if packet.is_icmp else packet.dport
        header = (packet.protocol, dport, packet.sport, int(packet.dst), int(packet.src))
        return any(
            family == packet.family and all(value in values for value, values in zip(header, fields, strict=True))
            for family, fields in self.patterns
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PacketSet) and not self - other and not other - self

    def __and__(self, other: "PacketSet") -> "PacketSet":
        overlaps = (mine.intersection(theirs) for mine in self.patterns for theirs in other.index.near(mine))
        return PacketSet(tuple(filter(None, overlaps)))

    def __sub__(self, other: "PacketSet") -> "PacketSet":
        return PacketSet(tuple(piece for pattern in self.patterns for piece in other.index.outside(pattern)))

    def __or__(self, other: "PacketSet") -> "PacketSet":
        return PacketSet(self.patterns + (other - self).patterns)

    def compact(self) -> "PacketSet":
        """Return the same set in fewer patterns, by merging patterns that differ in only one field."""
        patterns, count = self.patterns, None
        while count != len(patterns):
            count = len(patterns)
            for index in reversed(range(len(HeaderFields._fields))):
                patterns = tuple(_merge_on_field(patterns, index))
        return PacketSet(patterns)


def packets(
    family: Family | None = None,
    *,
    src: IntervalSet | None = None,
    dst: IntervalSet | None = None,
    protocol: int | None = None,
    sport: IntervalSet = ALL_PORTS,
    dport: IntervalSet = ALL_PORTS,
) -> PacketSet:
    """Return the packets with these header values, where an omitted field matches anything.

    `src` and `dst` require `family`, and `sport` and `dport` require `protocol`.
    """
    protocols = ALL_PROTOCOLS if protocol is None else IntervalSet.from_values(protocol)
    patterns = []
    for each in (family,) if family else FAMILIES:
        addresses = (ALL_ADDRESSES[each] if given is None else given for given in (dst, src))
        fields = HeaderFields(protocols, dport, sport, *addresses)
        patterns += [PacketPattern(each, fields)] if all(fields) else []
    return PacketSet(tuple(patterns))


def union(sets: Iterable[PacketSet]) -> PacketSet:
    found = PatternIndex()
    for each in sets:
        found.extend([piece for pattern in each.patterns for piece in found.outside(pattern)])
    return PacketSet(tuple(found.patterns))


def icmp_types(*types: int) -> IntervalSet:
    """Return these ICMP types, with any code, as `dport` values. For ICMP, `dport` holds 256 * type + code."""
    return IntervalSet.from_pairs((each << 8, each << 8 | 0xFF) for each in types)


def _merge_on_field(patterns: Iterable[PacketPattern], index: int) -> Iterator[PacketPattern]:
    groups: dict[tuple[Family, tuple[IntervalSet, ...]], list[IntervalSet]] = {}
    for family, fields in patterns:
        groups.setdefault((family, fields[:index] + fields[index + 1 :]), []).append(fields[index])
    for (family, rest), parts in groups.items():
        values = parts[0] if len(parts) == 1 else IntervalSet.from_pairs(pair for part in parts for pair in part)
        yield PacketPattern(family, HeaderFields._make((*rest[:index], values, *rest[index:])))
