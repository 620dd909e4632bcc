"""The names that a .fw file may use: macros, services, protocols and ICMP types."""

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
WITH_PORTS = {TCP: "tcp", UDP: "udp", 33: "dccp", 132: "sctp", UDPLITE: "udplite"}


class IcmpType(NamedTuple):
    type: int
    code: int | None = None  # None is every code.


class ServiceName(NamedTuple):
    port: int
    protocols: frozenset[str]


@cache
def protocols() -> dict[str, int]:
    return dict(_table("protocols")["ip"])


@cache
def ethertypes() -> dict[str, str]:
    """By name and by code."""
    named: dict[str, str] = _table("protocols")["ethernet"]
    return named | {code: code for code in named.values()}


@cache
def icmp_types(family: Family) -> dict[str, IcmpType]:
    table = _table("protocols")["icmp" if family == 4 else "icmpv6"]
    return {name: IcmpType(*numbers) for name, numbers in table.items()}


@cache
def services() -> dict[str, ServiceName]:
    words = {name: entry.split() for name, entry in _table("services").items()}
    return {name: ServiceName(int(port), frozenset(rest)) for name, (port, *rest) in words.items()}


def macro(name: str, family: Family | None) -> list[dict[str, str]] | None:
    """The rule parameters that a macro stands for, a set for each of its parts. None if there is no such macro."""
    both, ipv6 = (_table("macros")[table].get(name.lower()) for table in ("both", "ipv6"))
    if not both and not ipv6:
        return None
    parts = {4: both or [], 6: ipv6 or both, None: both or ipv6}[family]
    return [dict(zip(("proto", "dport", "sport"), part.split(), strict=False)) for part in parts]


def protocol_name(protocol: int) -> str:
    names = (name for name, value in protocols().items() if value == protocol != 0)
    return next(names, str(protocol))


def icmp_name(family: Family, wanted: IcmpType) -> str | None:
    return next((name for name, value in icmp_types(family).items() if value == wanted and name != "any"), None)


@cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads((data.FIREWALL / "proxmox" / f"{name}.toml").read_text())
