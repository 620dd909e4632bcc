"""Lookup tables of the names that a .fw file may use: macros, services, protocols and ICMP types."""

import tomllib
from functools import cache
from typing import Any, Literal, NamedTuple

from agentvm import data

Family = Literal[4, 6]
Direction = Literal["in", "out"]

FAMILIES: tuple[Family, ...] = (4, 6)
DIRECTIONS: tuple[Direction, ...] = ("in", "out")
BITS = {4: 32, 6: 128}

TCP, UDP, UDPLITE = 6, 17, 136
ICMP = {4: 1, 6: 58}
PORT_PROTOCOLS = {TCP: "tcp", UDP: "udp", 33: "dccp", 132: "sctp", UDPLITE: "udplite"}


class IcmpType(NamedTuple):
    type: int
    code: int | None = None  # None matches every code.


class ServiceName(NamedTuple):
    port: int
    protocols: frozenset[str]


@cache
def protocols() -> dict[str, int]:
    return dict(_load_table("protocols")["ip"])


@cache
def ethertypes() -> dict[str, str]:
    """Map each ethertype's name, and also its hexadecimal code, to that code."""
    named: dict[str, str] = _load_table("protocols")["ethernet"]
    return named | {code: code for code in named.values()}


@cache
def icmp_types(family: Family) -> dict[str, IcmpType]:
    table = _load_table("protocols")["icmp" if family == 4 else "icmpv6"]
    return {name: IcmpType(*numbers) for name, numbers in table.items()}


@cache
def services() -> dict[str, ServiceName]:
    words = {name: entry.split() for name, entry in _load_table("services").items()}
    return {name: ServiceName(int(port), frozenset(rest)) for name, (port, *rest) in words.items()}


def macro_parts(name: str, family: Family | None) -> list[dict[str, str]] | None:
    """Return the parameters of each rule that a macro expands to, or None if there is no such macro."""
    both, ipv6 = (_load_table("macros")[table].get(name.lower()) for table in ("both", "ipv6"))
    if not both and not ipv6:
        return None
    parts = {4: both or [], 6: ipv6 or both, None: both or ipv6}[family]
    return [dict(zip(("proto", "dport", "sport"), part.split(), strict=False)) for part in parts]


def protocol_name(protocol: int) -> str:
    names = (name for name, value in protocols().items() if value == protocol != 0)
    return next(names, str(protocol))


def icmp_name(family: Family, icmp_type: IcmpType) -> str | None:
    return next((name for name, value in icmp_types(family).items() if value == icmp_type and name != "any"), None)


@cache
def _load_table(name: str) -> dict[str, Any]:
    return tomllib.loads((data.FIREWALL / "proxmox" / f"{name}.toml").read_text())
