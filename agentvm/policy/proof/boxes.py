"""Sets of packets, as exact arithmetic on boxes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentvm.policy.evaluator import Packet
from agentvm.policy.evaluator.names import BITS, FAMILIES, Family
from agentvm.policy.proof.spans import Spans

PROTOCOLS, PORTS = Spans.below(1 << 8), Spans.below(1 << 16)
ADDRESSES = {family: Spans.below(1 << BITS[family]) for family in FAMILIES}


class Sides(NamedTuple):
    """In the order in which a box is cut.

    The protocol is first, so no piece ever limits the ports of a protocol that has none, and every box that is
    not empty holds a real packet.
    """

    protocol: Spans
    dport: Spans  # For ICMP: 256 * type + code.
    sport: Spans
    dst: Spans
    src: Spans


class Box(NamedTuple):
    """Every packet of a family whose fields each lie in that field's side."""

    family: Family
    sides: Sides

    def meet(self, other: "Box") -> "Box | None":
        if self.family != other.family:
            return None
        shared = []
        for own, others in zip(self.sides, other.sides, strict=True):
            if not (side := own & others):
                return None
            shared.append(side)
        return Box(self.family, Sides(*shared))

    def without(self, other: "Box") -> Iterator["Box"]:
        if not (shared := self.meet(other)):
            yield self
            return
        for cut, (own, inside) in enumerate(zip(self.sides, shared.sides, strict=True)):
            if own != inside:
                yield Box(self.family, Sides._make((*shared.sides[:cut], own - inside, *self.sides[cut + 1 :])))


@dataclass(frozen=True, eq=False)
class PacketSet:
    """Boxes that do not overlap. Whoever holds the set knows its direction."""

    boxes: tuple[Box, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.boxes)

    def __contains__(self, packet: Packet) -> bool:
        dport = packet.icmp_type << 8 | packet.icmp_code if packet.is_icmp else packet.dport
        fields = (packet.protocol, dport, packet.sport, int(packet.dst), int(packet.src))
        return any(
            family == packet.family and all(value in side for value, side in zip(fields, sides, strict=True))
            for family, sides in self.boxes
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PacketSet) and not self - other and not other - self

    def __and__(self, other: "PacketSet") -> "PacketSet":
        return PacketSet(tuple(shared for own in self.boxes for box in other.boxes if (shared := own.meet(box))))

    def __sub__(self, other: "PacketSet") -> "PacketSet":
        boxes = self.boxes
        for hole in other.boxes:
            boxes = tuple(piece for box in boxes for piece in box.without(hole))
        return PacketSet(boxes)

    def __or__(self, other: "PacketSet") -> "PacketSet":
        return PacketSet(self.boxes + (other - self).boxes)

    def compact(self) -> "PacketSet":
        """The same packets in fewer boxes: those that differ in one side only are joined."""
        boxes, count = self.boxes, None
        while count != len(boxes):
            count = len(boxes)
            for cut in reversed(range(len(Sides._fields))):
                boxes = tuple(_joined(boxes, cut))
        return PacketSet(boxes)


def packets(
    family: Family | None = None,
    *,
    src: Spans | None = None,
    dst: Spans | None = None,
    protocol: int | None = None,
    sport: Spans = PORTS,
    dport: Spans = PORTS,
) -> PacketSet:
    """A box. What is left out is not limited; addresses need a family, and ports a protocol."""
    protocols = PROTOCOLS if protocol is None else Spans.only(protocol)
    boxes = []
    for each in (family,) if family else FAMILIES:
        anywhere = ADDRESSES[each]
        sides = Sides(protocols, dport, sport, anywhere if dst is None else dst, anywhere if src is None else src)
        boxes += [Box(each, sides)] if all(sides) else []
    return PacketSet(tuple(boxes))


def union(sets: Iterable[PacketSet]) -> PacketSet:
    total = PacketSet()
    for each in sets:
        total |= each
    return total


def icmp_types(*types: int) -> Spans:
    """For `dport`: these types, with any code."""
    return Spans.of((each << 8, each << 8 | 0xFF) for each in types)


def _joined(boxes: Iterable[Box], cut: int) -> Iterator[Box]:
    alike: dict[tuple[Family, tuple[Spans, ...]], list[Spans]] = {}
    for family, sides in boxes:
        alike.setdefault((family, sides[:cut] + sides[cut + 1 :]), []).append(sides[cut])
    for (family, rest), parts in alike.items():
        side = parts[0] if len(parts) == 1 else Spans.of(span for part in parts for span in part)
        yield Box(family, Sides._make((*rest[:cut], side, *rest[cut:])))
