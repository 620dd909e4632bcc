"""The first packet of a connection, and its JSON form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address

from agentvm.errors import InputError
from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import Address
from agentvm.policy.evaluator.tables import Direction, Family, IcmpType

DEFAULT_SPORT = 40000
ARP_PROTOCOL = -1  # ARP has no IP protocol number. In an ARP `Packet`, `src` is the address that the sender claims.

_EXAMPLE = '{"direction": "out", "src": "192.168.1.210", "dst": "192.168.1.10", "proto": "tcp", "dport": 8006}'


@dataclass(frozen=True, slots=True)
class Packet:
    direction: Direction  # "out" leaves the guest, and "in" arrives at it.
    src: Address
    dst: Address
    protocol: int
    dport: int = 0
    sport: int = DEFAULT_SPORT
    icmp_type: int = 0
    icmp_code: int = 0
    vlan: int | None = None  # The VLAN tag that the sender put on the frame.
    forged_mac: bool = False

    @property
    def family(self) -> Family:
        return 4 if self.src.version == 4 else 6

    @property
    def is_icmp(self) -> bool:
        return self.protocol == tables.ICMP[self.family]

    def as_json(self) -> dict[str, object]:
        """Return the JSON object that `read_packet` reads."""
        proto = "arp" if self.protocol == ARP_PROTOCOL else tables.protocol_name(self.protocol)
        value: dict[str, object] = {"direction": self.direction, "src": str(self.src), "dst": str(self.dst)}
        value["proto"] = proto
        if self.protocol in tables.PORT_PROTOCOLS:
            value |= {"sport": self.sport, "dport": self.dport}
        elif self.is_icmp:
            value["icmp_type"] = tables.icmp_name(self.family, IcmpType(self.icmp_type)) or self.icmp_type
            if self.icmp_code:
                value["icmp_code"] = self.icmp_code
        if self.vlan is not None:
            value["vlan"] = self.vlan
        return value | ({"forged_mac": True} if self.forged_mac else {})

    def __str__(self) -> str:
        value = self.as_json()
        service = "/".join(str(value[key]) for key in ("proto", "dport", "icmp_type") if key in value)
        words = [f"{self.direction} {self.src} > {self.dst} {service}"]
        words += [f"code {self.icmp_code}"] if "icmp_code" in value else []
        words += [f"from port {self.sport}"] if value.get("sport", DEFAULT_SPORT) != DEFAULT_SPORT else []
        words += [] if self.vlan is None else [f"with VLAN tag {self.vlan}"]
        words += ["with a forged MAC"] if self.forged_mac else []
        return " ".join(words)


def read_packet(value: object) -> Packet:
    """Build a packet from a JSON object. Unknown keys are ignored."""
    if not isinstance(value, Mapping):
        raise _invalid_packet("the packet is not a JSON object")
    direction = value.get("direction")
    if direction not in tables.DIRECTIONS:
        raise _invalid_packet("`direction` is neither in nor out")
    src, dst = _read_address(value, "src"), _read_address(value, "dst")
    if src.version != dst.version:
        raise _invalid_packet("`src` and `dst` mix IPv4 and IPv6")
    family: Family = 4 if src.version == 4 else 6
    protocol = _read_protocol(value, family)
    dport, sport, icmp = 0, DEFAULT_SPORT, IcmpType(0)
    if protocol in tables.PORT_PROTOCOLS:
        dport, sport = _read_integer(value, "dport", 65535), _read_integer(value, "sport", 65535, DEFAULT_SPORT)
    elif protocol == tables.ICMP[family]:
        named = tables.icmp_types(family).get(str(value.get("icmp_type")))
        icmp = named or IcmpType(_read_integer(value, "icmp_type", 255))
    code = _read_integer(value, "icmp_code", 255, icmp.code or 0)
    vlan = None if value.get("vlan") is None else _read_integer(value, "vlan", 4095)
    if not isinstance(forged_mac := value.get("forged_mac", False), bool):
        raise _invalid_packet("`forged_mac` is neither true nor false")
    return Packet(direction, src, dst, protocol, dport, sport, icmp.type, code, vlan, forged_mac)


def _read_address(value: Mapping[str, object], key: str) -> Address:
    text = value.get(key)
    try:
        return ip_address(text if isinstance(text, str) and "%" not in text else "")
    except ValueError:
        raise _invalid_packet(f"`{key}` is not an IP address") from None


def _read_protocol(value: Mapping[str, object], family: Family) -> int:
    name = str(value.get("proto")).lower()
    if name == "arp" and family == 4:
        return ARP_PROTOCOL
    known = tables.protocols().get(name)
    return known if known is not None and known < 256 else _read_integer(value, "proto", 255)


def _read_integer(value: Mapping[str, object], key: str, maximum: int, default: int | None = None) -> int:
    found = default if value.get(key) is None else value[key]
    if isinstance(found, str) and re.fullmatch("[0-9]{1,5}", found):
        found = int(found)
    if isinstance(found, bool) or not isinstance(found, int) or not 0 <= found <= maximum:
        name = "a known name or " if key in ("proto", "icmp_type") else ""
        raise _invalid_packet(f"`{key}` is not {name}a number from 0 to {maximum}")
    return found


def _invalid_packet(cause: str) -> InputError:
    return InputError(cause, f"write a packet as {_EXAMPLE}")
