"""Describing a set of packets to the user, in words or by an example packet."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from agentvm.policy.evaluator import Packet, tables
from agentvm.policy.evaluator.addresses import Address, make_address
from agentvm.policy.evaluator.packet import DEFAULT_SPORT
from agentvm.policy.evaluator.tables import BITS, Direction, Family, IcmpType
from agentvm.policy.proof.intervals import IntervalSet, address_set
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES, ALL_PORTS, ALL_PROTOCOLS, PacketPattern, PacketSet

# Examples prefer these addresses, in this order, because they look like those of a home network.
_EXAMPLE_GUESTS = ("192.168.1.210", "192.168.1.211", "fd00::210")
_EXAMPLE_PEERS = ("192.168.1.10", "192.168.0.10", "fd00::10", "fe80::1", "ff02::1")
_EXAMPLE_RANGES = ("192.168.0.0/16", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "203.0.113.0/24", "2001:db8::/32")


def describe(packets: PacketSet, direction: Direction, limit: int = 4) -> list[str]:
    """Describe the packets in phrases that each name a remote address and a service: "192.168.1.30 tcp/11434".

    If two phrases would be the same, each also gets the guest's own address. Lists are cut after `limit` entries.
    """
    patterns = packets.compact().patterns
    phrases = [_describe_pattern(pattern, direction, limit) for pattern in patterns]
    counts = Counter(phrases)
    for index, (family, fields) in enumerate(patterns):
        if counts[phrases[index]] > 1:
            word, own = ("as", fields.src) if direction == "out" else ("to", fields.dst)
            phrases[index] += f" {word} {describe_addresses(own, family, limit)}"
    return phrases


def summarize(packets: PacketSet, direction: Direction, limit: int = 4) -> str:
    phrases = describe(packets, direction, limit)
    return "; ".join(phrases[:3]) + ("; and more" if phrases[3:] else "")


def summarize_services(packets: PacketSet, direction: Direction, local: PacketSet | None = None, limit: int = 4) -> str:
    """Summarize for a newcomer, as in "tcp/443 on every local address" or "tcp/22 from any IPv4 address"."""
    everywhere = {(family, fields.dst) for family, fields in local.patterns} if local else set()
    phrases = []
    for family, fields in packets.compact().patterns:
        word, remote = ("on", fields.dst) if direction == "out" else ("from", fields.src)
        where = "every local address" if (family, remote) in everywhere else describe_addresses(remote, family, limit)
        phrases.append(f"{_describe_service(PacketPattern(family, fields), limit)} {word} {where}")
    phrases = list(dict.fromkeys(phrases))
    return "; ".join(phrases[:3]) + ("; and more" if phrases[3:] else "")


def describe_packet(packet: Packet, *, with_source: bool = False) -> str:
    """Describe a packet from the guest's side, as in "tcp/443 from the guest to 10.0.0.1"."""
    fields = packet.as_json()
    guest = f"the guest, posing as {packet.src}," if with_source else "the guest"
    if fields["proto"] == "arp":
        return f"an ARP claim by the guest to be {packet.src}" + " with a forged MAC address" * packet.forged_mac
    service = "/".join(str(fields[key]) for key in ("proto", "dport", "icmp_type") if key in fields)
    route = f"from {guest} to {packet.dst}" if packet.direction == "out" else f"from {packet.src} to the guest"
    details = [f"source port {packet.sport}"] if fields.get("sport", DEFAULT_SPORT) != DEFAULT_SPORT else []
    details += [] if packet.vlan is None else [f"VLAN tag {packet.vlan}"]
    return f"{service} {route}" + "".join(f" with {each}" for each in details)


def describe_addresses(addresses: IntervalSet, family: Family, limit: int = 4) -> str:
    def format_interval(first: int, last: int) -> str:
        size, start = last - first + 1, make_address(family, first)
        if size & (size - 1) or first % size:
            return f"{start}-{make_address(family, last)}"
        return f"{start}/{BITS[family] - size.bit_length() + 1}" if size > 1 else str(start)

    rest = ALL_ADDRESSES[family] - addresses
    if rest.size >= addresses.size:
        return _format_list(addresses, format_interval, ", ", limit)
    return f"any IPv{family} address" + (f" but {_format_list(rest, format_interval, ', ', limit)}" if rest else "")


def example_packet(packets: PacketSet, direction: Direction) -> Packet | None:
    """Return the most ordinary-looking packet in the set, or None if the set is empty."""
    if not packets:
        return None
    family, fields = min(packets.patterns, key=_ordinary_first_sort_key)
    protocol = _pick_value(fields.protocol, (tables.TCP, tables.UDP, tables.ICMP[family]))
    src = _pick_address(fields.src, family, _EXAMPLE_GUESTS if direction == "out" else _EXAMPLE_PEERS)
    dst = _pick_address(fields.dst, family, _EXAMPLE_PEERS if direction == "out" else _EXAMPLE_GUESTS)
    if protocol == tables.ICMP[family]:
        kind, code = divmod(_pick_value(fields.dport, (8 << 8 if family == 4 else 128 << 8,)), 256)
        return Packet(direction, src, dst, protocol, icmp_type=kind, icmp_code=code)
    if protocol not in tables.PORT_PROTOCOLS:
        return Packet(direction, src, dst, protocol)
    dport, sport = _pick_value(fields.dport, (443, 22, 8006, 80, 53)), _pick_value(fields.sport, (DEFAULT_SPORT,))
    return Packet(direction, src, dst, protocol, dport, sport)


def example_ipv4_address(addresses: IntervalSet) -> str:
    return str(_pick_address(addresses, 4, _EXAMPLE_PEERS))


def _ordinary_first_sort_key(pattern: PacketPattern) -> tuple[object, ...]:
    protocols, sports = pattern.fields.protocol, pattern.fields.sport
    return pattern.family, tables.TCP not in protocols, tables.UDP not in protocols, DEFAULT_SPORT not in sports


def _pick_value(values: IntervalSet, preferred: Iterable[int]) -> int:
    return next((value for value in preferred if value in values), 1 if 1 in values else values.first)


def _pick_address(values: IntervalSet, family: Family, preferred: Iterable[str]) -> Address:
    candidates = (values & address_set([network], family) for network in (*preferred, *_EXAMPLE_RANGES))
    first = next(filter(None, candidates), values).first
    return make_address(family, first + 1 if first % 256 == 0 and first + 1 in values else first)


def _describe_pattern(pattern: PacketPattern, direction: Direction, limit: int) -> str:
    family, fields = pattern
    remote = describe_addresses(fields.dst if direction == "out" else fields.src, family, limit)
    service = _describe_service(pattern, limit)
    return f"{remote} on {service}" if service.startswith("every ") else f"{remote} {service}"


def _describe_service(pattern: PacketPattern, limit: int) -> str:
    family, fields = pattern
    if fields.protocol == ALL_PROTOCOLS:
        return "every protocol"
    if fields.protocol.size > ALL_PROTOCOLS.size // 2:
        return f"every protocol but {_describe_protocols(ALL_PROTOCOLS - fields.protocol, limit)}"
    service = _describe_protocols(fields.protocol, limit)
    if fields.dport != ALL_PORTS:
        is_icmp = fields.protocol == IntervalSet.from_values(tables.ICMP[family])
        detail = _describe_icmp(fields.dport, family, limit) if is_icmp else _describe_ports(fields.dport, limit)
        service += f"/{detail}"
    if fields.sport != ALL_PORTS:
        service += f" from port {_describe_ports(fields.sport, limit)}"
    return service


def _describe_protocols(protocols: IntervalSet, limit: int) -> str:
    return _format_list(protocols, lambda first, last: _format_range(first, last, tables.protocol_name), ",", limit)


def _describe_ports(ports: IntervalSet, limit: int) -> str:
    rest = ALL_PORTS - ports
    if len(rest.edges) < len(ports.edges):
        return f"all but {_format_list(rest, _format_range, ',', limit)}"
    return _format_list(ports, _format_range, ",", limit)


def _describe_icmp(types: IntervalSet, family: Family, limit: int) -> str:
    def format_interval(first: int, last: int) -> str:
        if first & 0xFF or ~last & 0xFF:
            return _format_range(first, last, lambda value: f"{value >> 8}.{value & 0xFF}")
        if first >> 8 == last >> 8:
            return tables.icmp_name(family, IcmpType(first >> 8)) or str(first >> 8)
        return _format_range(first >> 8, last >> 8)

    return _format_list(types, format_interval, ",", limit)


def _format_range(first: int, last: int, format_value: Callable[[int], str] = str) -> str:
    return format_value(first) if first == last else f"{format_value(first)}-{format_value(last)}"


def _format_list(intervals: IntervalSet, format_interval: Callable[[int, int], str], separator: str, limit: int) -> str:
    more = len(intervals.edges) // 2 - limit
    text = separator.join(format_interval(*pair) for pair in islice(intervals, limit))
    return f"{text} and {more} more" if more > 0 else text
