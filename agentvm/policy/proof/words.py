"""A set of packets for people: in words, and by example."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from agentvm.policy.evaluator import Packet, names
from agentvm.policy.evaluator.addresses import address_of
from agentvm.policy.evaluator.names import BITS, Direction, Family, IcmpType
from agentvm.policy.evaluator.packet import USUAL_SPORT
from agentvm.policy.proof.boxes import ADDRESSES, PORTS, PROTOCOLS, Box, PacketSet
from agentvm.policy.proof.networks import spans_of
from agentvm.policy.proof.spans import Spans

# An example reads best with addresses that a home network could have. The first that fits is taken.
_GUESTS = ("192.168.1.210", "192.168.1.211", "fd00::210")
_PEERS = ("192.168.1.10", "192.168.0.10", "fd00::10", "fe80::1", "ff02::1")
_RANGES = ("192.168.0.0/16", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "203.0.113.0/24", "2001:db8::/32")


def describe(packets: PacketSet, direction: Direction, most: int = 4) -> list[str]:
    """A phrase a box, such as "192.168.1.30 tcp/11434": the far end, and the service.

    The guest's own end is named only where it alone tells two boxes apart. `most` bounds each list in a phrase.
    """
    boxes = packets.compact().boxes
    phrases = [_phrase(box, direction, most) for box in boxes]
    counts = Counter(phrases)
    for index, (family, sides) in enumerate(boxes):
        if counts[phrases[index]] > 1:
            word, own = ("as", sides.src) if direction == "out" else ("to", sides.dst)
            phrases[index] += f" {word} {describe_addresses(own, family, most)}"
    return phrases


def describe_addresses(addresses: Spans, family: Family, most: int = 4) -> str:
    def spell(first: int, last: int) -> str:
        size, start = last - first + 1, address_of(family, first)
        if size & (size - 1) or first % size:
            return f"{start}-{address_of(family, last)}"
        return f"{start}/{BITS[family] - size.bit_length() + 1}" if size > 1 else str(start)

    rest = ADDRESSES[family] - addresses
    if rest.size >= addresses.size:
        return _listed(addresses, spell, ", ", most)
    return f"any IPv{family} address" + (f" but {_listed(rest, spell, ', ', most)}" if rest else "")


def witness(packets: PacketSet, direction: Direction) -> Packet | None:
    """One packet of the set, as ordinary as the set allows. None if it is empty."""
    if not packets:
        return None
    family, sides = min(packets.boxes, key=_oddness)
    protocol = _pick(sides.protocol, (names.TCP, names.UDP, names.ICMP[family]))
    near, far = (_GUESTS, _PEERS) if direction == "out" else (_PEERS, _GUESTS)
    src, dst = (
        address_of(family, _address(side, family, usual)) for side, usual in ((sides.src, near), (sides.dst, far))
    )
    if protocol == names.ICMP[family]:
        kind, code = divmod(_pick(sides.dport, (8 << 8 if family == 4 else 128 << 8,)), 256)
        return Packet(direction, src, dst, protocol, icmp_type=kind, icmp_code=code)
    if protocol not in names.WITH_PORTS:
        return Packet(direction, src, dst, protocol)
    dport, sport = _pick(sides.dport, (443, 22, 8006, 80, 53)), _pick(sides.sport, (USUAL_SPORT,))
    return Packet(direction, src, dst, protocol, dport, sport)


def example_address(addresses: Spans) -> str:
    """One of some IPv4 addresses."""
    return str(address_of(4, _address(addresses, 4, _PEERS)))


def _oddness(box: Box) -> tuple[object, ...]:
    protocols = box.sides.protocol
    return box.family, names.TCP not in protocols, names.UDP not in protocols, USUAL_SPORT not in box.sides.sport


def _pick(side: Spans, usual: Iterable[int]) -> int:
    return next((value for value in usual if value in side), 1 if 1 in side else side.first)


def _address(side: Spans, family: Family, usual: Iterable[str]) -> int:
    wanted = (side & spans_of([network], family) for network in (*usual, *_RANGES))
    first = next(filter(None, wanted), side).first
    return first + 1 if first % 256 == 0 and first + 1 in side else first


def _phrase(box: Box, direction: Direction, most: int) -> str:
    family, sides = box
    far = describe_addresses(sides.dst if direction == "out" else sides.src, family, most)
    if sides.protocol == PROTOCOLS:
        return f"{far} on every protocol"
    if sides.protocol.size > PROTOCOLS.size // 2:
        return f"{far} on every protocol but {_protocols(PROTOCOLS - sides.protocol, most)}"
    service = _protocols(sides.protocol, most)
    if sides.dport != PORTS:
        is_icmp = sides.protocol == Spans.only(names.ICMP[family])
        service += "/" + (_icmp(sides.dport, family, most) if is_icmp else _ports(sides.dport, most))
    return f"{far} {service}" + (f" from port {_ports(sides.sport, most)}" if sides.sport != PORTS else "")


def _protocols(protocols: Spans, most: int) -> str:
    return _listed(protocols, lambda first, last: _range(first, last, names.protocol_name), ",", most)


def _ports(ports: Spans, most: int) -> str:
    rest = PORTS - ports
    if len(rest.edges) < len(ports.edges):
        return f"all but {_listed(rest, _range, ',', most)}"
    return _listed(ports, _range, ",", most)


def _icmp(types: Spans, family: Family, most: int) -> str:
    def spell(first: int, last: int) -> str:
        if first & 0xFF or ~last & 0xFF:
            return _range(first, last, lambda value: f"{value >> 8}.{value & 0xFF}")
        if first >> 8 == last >> 8:
            return names.icmp_name(family, IcmpType(first >> 8)) or str(first >> 8)
        return _range(first >> 8, last >> 8)

    return _listed(types, spell, ",", most)


def _range(first: int, last: int, spell: Callable[[int], str] = str) -> str:
    return spell(first) if first == last else f"{spell(first)}-{spell(last)}"


def _listed(spans: Spans, spell: Callable[[int, int], str], separator: str, most: int) -> str:
    more = len(spans.edges) // 2 - most
    return separator.join(spell(*span) for span in islice(spans, most)) + (f" and {more} more" if more > 0 else "")
