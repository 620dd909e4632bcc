"""One packet, the first of its flow, and its form in JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address

from agentvm.errors import InputError
from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.addresses import Address
from agentvm.policy.evaluator.names import Direction, Family, IcmpType

USUAL_SPORT = 40000
ARP_PROTOCOL = -1  # Not an IP protocol: `src` is the address that the sender claims.

_EXAMPLE = '{"direction": "out", "src": "192.168.1.210", "dst": "192.168.1.10", "proto": "tcp", "dport": 8006}'


@dataclass(frozen=True, slots=True)
class Packet:
    direction: Direction  # As the guest sees it.
    src: Address
    dst: Address
    protocol: int
    dport: int = 0
    sport: int = USUAL_SPORT
    icmp_type: int = 0
    icmp_code: int = 0
    vlan: int | None = None  # A tag that the sender put on the frame.
    forged_mac: bool = False

    @property
    def family(self) -> Family:
        return 4 if self.src.version == 4 else 6

    @property
    def is_icmp(self) -> bool:
        return self.protocol == names.ICMP[self.family]

    def as_json(self) -> dict[str, object]:
        """The form that `read_packet` reads."""
        proto = "arp" if self.protocol == ARP_PROTOCOL else names.protocol_name(self.protocol)
        value: dict[str, object] = {"direction": self.direction, "src": str(self.src), "dst": str(self.dst)}
        value["proto"] = proto
        if self.protocol in names.WITH_PORTS:
            value |= {"sport": self.sport, "dport": self.dport}
        elif self.is_icmp:
            value["icmp_type"] = names.icmp_name(self.family, IcmpType(self.icmp_type)) or self.icmp_type
            value |= {"icmp_code": self.icmp_code} if self.icmp_code else {}
        value |= {} if self.vlan is None else {"vlan": self.vlan}
        return value | ({"forged_mac": True} if self.forged_mac else {})

    def __str__(self) -> str:
        value = self.as_json()
        detail = value.get("dport", value.get("icmp_type"))
        words = [
            f"{self.direction} {self.src} > {self.dst} {value['proto']}" + ("" if detail is None else f"/{detail}")
        ]
        words += [f"code {self.icmp_code}"] if "icmp_code" in value else []
        words += [f"from port {self.sport}"] if value.get("sport", USUAL_SPORT) != USUAL_SPORT else []
        words += [] if self.vlan is None else [f"with VLAN tag {self.vlan}"]
        words += ["with a forged MAC"] if self.forged_mac else []
        return " ".join(words)


def read_packet(value: object) -> Packet:
    """Keys that say nothing about the packet, such as a vector's `verdict`, are ignored."""
    if not isinstance(value, Mapping):
        raise _wrong("it is not an object")
    direction = value.get("direction")
    if direction not in names.DIRECTIONS:
        raise _wrong("`direction` is neither in nor out")
    src, dst = _address(value, "src"), _address(value, "dst")
    if src.version != dst.version:
        raise _wrong("`src` and `dst` are of different families")
    family: Family = 4 if src.version == 4 else 6
    protocol = _protocol(value, family)
    dport, sport, icmp = 0, USUAL_SPORT, IcmpType(0)
    if protocol in names.WITH_PORTS:
        dport, sport = _integer(value, "dport", 65535), _integer(value, "sport", 65535, USUAL_SPORT)
    elif protocol == names.ICMP[family]:
        named = names.icmp_types(family).get(str(value.get("icmp_type")))
        icmp = named or IcmpType(_integer(value, "icmp_type", 255))
    code = _integer(value, "icmp_code", 255, icmp.code or 0)
    vlan = None if value.get("vlan") is None else _integer(value, "vlan", 4095)
    if not isinstance(forged_mac := value.get("forged_mac", False), bool):
        raise _wrong("`forged_mac` is neither true nor false")
    return Packet(direction, src, dst, protocol, dport, sport, icmp.type, code, vlan, forged_mac)


def _address(value: Mapping[str, object], key: str) -> Address:
    text = value.get(key)
    try:
        return ip_address(text if isinstance(text, str) and "%" not in text else "")
    except ValueError:
        raise _wrong(f"`{key}` is not an IP address") from None


def _protocol(value: Mapping[str, object], family: Family) -> int:
    name = str(value.get("proto")).lower()
    if name == "arp" and family == 4:
        return ARP_PROTOCOL
    known = names.protocols().get(name)
    return known if known is not None and known < 256 else _integer(value, "proto", 255)


def _integer(value: Mapping[str, object], key: str, most: int, default: int | None = None) -> int:
    found = default if value.get(key) is None else value[key]
    if isinstance(found, str) and re.fullmatch("[0-9]{1,5}", found):
        found = int(found)
    if isinstance(found, bool) or not isinstance(found, int) or not 0 <= found <= most:
        name = "a known name or " if key in ("proto", "icmp_type") else ""
        raise _wrong(f"`{key}` is not {name}a number from 0 to {most}")
    return found


def _wrong(cause: str) -> InputError:
    return InputError(cause, f"write a packet as {_EXAMPLE}")
