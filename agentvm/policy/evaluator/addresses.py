"""Parsing of addresses. Proxmox has a strict grammar for aliases and set entries, and a loose one for rules."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from agentvm.policy.evaluator.lines import SkippedLineError, UnloadableError, parse_decimal, parse_digits, quote
from agentvm.policy.evaluator.tables import BITS, Family

Address = IPv4Address | IPv6Address
Interval = tuple[int, int]  # The first and last value, both included.

NAME = r"[A-Za-z][A-Za-z0-9_-]+"
ALIAS_REFERENCE = re.compile(rf"(?:(guest|dc)/)?({NAME})")

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_SHORT_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){0,3}")
_IPV6_CHARACTERS = re.compile(r"[0-9a-fA-F.]*:[0-9a-fA-F:.]*")
_DIGITS = re.compile(r"[0-9]+")
_ADDRESS_FIX = "write an address, a network such as 10.0.0.0/8, or a range such as 10.0.0.1-10.0.0.9"


class Cidr(NamedTuple):
    """The network in an alias or IP set entry. As in Proxmox, it may have host bits set or too long a prefix."""

    family: Family
    address: int
    prefix: str  # The prefix length as written. It is empty for a single address.

    def network(self) -> tuple[int, int]:
        """Return the network's first address and its prefix length."""
        bits = BITS[self.family]
        length = parse_decimal(self.prefix) if self.prefix else bits
        if length > bits:
            raise UnloadableError(f"the prefix {quote('/' + self.prefix)} is too long", f"write /{bits} or less")
        return self.address >> (bits - length) << (bits - length), length

    def interval(self) -> Interval:
        first, length = self.network()
        return first, first + (1 << (BITS[self.family] - length)) - 1


@dataclass(frozen=True, slots=True)
class AddressList:
    """The literal addresses in a rule's -source or -dest."""

    family: Family
    intervals: tuple[Interval, ...]
    load_error: UnloadableError | None = None  # Set if Proxmox accepts the addresses but iptables does not.


def make_address(family: Family, value: int) -> Address:
    return IPv4Address(value) if family == 4 else IPv6Address(value)


def parse_cidr(text: str) -> Cidr:
    address, slash, prefix = text.partition("/")
    if not slash or _DIGITS.fullmatch(prefix):
        if _IPV4.fullmatch(address):
            return Cidr(4, _parse_short_ipv4(address), "" if prefix == "32" else prefix)
        if (value := _parse_ipv6(address)) is not None:
            return Cidr(6, value, "" if prefix == "128" else prefix)
    raise SkippedLineError(f"{quote(text)} is not an address or a network", "write one such as 10.0.0.0/8")


def parse_address_list(text: str) -> AddressList:
    items = [_parse_list_item(item) for item in text.split(",")]
    if len({item.family for item in items}) > 1:
        raise SkippedLineError("the list mixes IPv4 and IPv6", "write a rule for each family")
    if len(items) > 1 and "-" in text:
        raise SkippedLineError("a list cannot hold a range", "give the range a rule of its own")
    load_error = next((item.load_error for item in items if item.load_error), None)
    return AddressList(items[0].family, tuple(interval for item in items for interval in item.intervals), load_error)


def _parse_list_item(text: str) -> AddressList:
    start, slash, mask = text.partition("/")
    start, dash, end = (start, "", "") if slash else text.partition("-")
    family, first = _parse_rule_address(start)
    last = first
    if dash:
        end_family, last = _parse_rule_address(end)
        if end_family != family or last < first:
            raise SkippedLineError(f"{quote(text)} is not a range", "write the lower address first, in one family")
    elif _DIGITS.fullmatch(mask):
        last = _last_address(text, family, first, parse_digits(mask))
    elif slash and not mask:
        raise SkippedLineError(f"{quote(text)} has no prefix length", _ADDRESS_FIX)

    try:
        for word in filter(None, (start, end)):
            _validate_for_iptables(word)
        if _DIGITS.fullmatch(mask):
            parse_decimal(mask)
        elif slash:
            first, last = Cidr(family, first, str(_netmask_length(family, mask))).interval()
    except UnloadableError as load_error:
        return AddressList(family, (), load_error)
    return AddressList(family, ((first, last),))


def _last_address(text: str, family: Family, first: int, length: int) -> int:
    if length > BITS[family]:
        raise SkippedLineError(f"the prefix of {quote(text)} is too long", f"write /{BITS[family]} or less")
    host_mask = (1 << (BITS[family] - length)) - 1
    if first & host_mask:
        network = f"{make_address(family, first & ~host_mask)}/{length}"
        raise SkippedLineError(f"{quote(text)} has host bits set", f"write {network}, or the address alone")
    return first | host_mask


def _parse_rule_address(text: str) -> tuple[Family, int]:
    """Parse an address in a rule, where trailing octets may be left out: 10.1 means 10.1.0.0."""
    if _SHORT_IPV4.fullmatch(text) and all(int(octet) < 256 for octet in text.split(".")):
        return 4, _parse_short_ipv4(text)
    head, _, tail = text.rpartition(":")
    if "." in tail and _SHORT_IPV4.fullmatch(tail) and all(int(octet) < 256 for octet in tail.split(".")):
        value = _parse_ipv6(f"{head}:{IPv4Address(_parse_short_ipv4(tail))}")
    else:
        value = _parse_ipv6(text)
    if value is None or text.count(":") > 7:
        raise SkippedLineError(f"{quote(text)} is not an address", _ADDRESS_FIX)
    return 6, value


def _validate_for_iptables(address: str) -> None:
    if ":" not in address:
        for octet in address.split("."):
            parse_decimal(octet)
    elif _parse_ipv6(address) is None:
        raise UnloadableError(f"ip6tables refuses {quote(address)}", _ADDRESS_FIX)


def _netmask_length(family: Family, mask: str) -> int:
    """Return the prefix length of a netmask such as 255.255.0.0, which Proxmox passes to iptables unchecked."""
    if family == 4 and _IPV4.fullmatch(mask):
        host_mask = _parse_short_ipv4(mask) ^ 0xFFFFFFFF
        if not host_mask & (host_mask + 1):
            return 32 - host_mask.bit_length()
    raise UnloadableError(f"{quote('/' + mask)} is neither a prefix length nor a plain netmask", _ADDRESS_FIX)


def _parse_short_ipv4(ipv4: str) -> int:
    return int.from_bytes(bytes(map(int, ipv4.split("."))).ljust(4, b"\0"))


def _parse_ipv6(text: str) -> int | None:
    try:
        return int(IPv6Address(text)) if _IPV6_CHARACTERS.fullmatch(text) else None
    except ValueError:
        return None
