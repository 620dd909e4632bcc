"""Addresses. Proxmox has two grammars: a strict one for aliases and set entries, and a loose one for rules."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from agentvm.policy.evaluator.names import BITS, Family
from agentvm.policy.evaluator.source import RefusedError, UnloadableError, decimal, number, quoted

Address = IPv4Address | IPv6Address
Span = tuple[int, int]  # The first and the last.

NAME = r"[A-Za-z][A-Za-z0-9_-]+"
ALIAS_REFERENCE = re.compile(rf"(?:(guest|dc)/)?({NAME})")

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_SHORT_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){0,3}")
_IPV6_CHARACTERS = re.compile(r"[0-9a-fA-F.]*:[0-9a-fA-F:.]*")
_DIGITS = re.compile(r"[0-9]+")
_USUAL_FORMS = "write an address, a network such as 10.0.0.0/8, or a range such as 10.0.0.1-10.0.0.9"


class Cidr(NamedTuple):
    """An alias's value or a set's entry. Its host bits and its prefix are not checked until it is loaded."""

    family: Family
    address: int
    prefix: str  # As written, and empty for one address.

    def network(self) -> tuple[int, int]:
        """The first address and the prefix length."""
        bits = BITS[self.family]
        length = decimal(self.prefix) if self.prefix else bits
        if length > bits:
            raise UnloadableError(f"the prefix {quoted('/' + self.prefix)} is too long", f"write /{bits} or less")
        return self.address >> (bits - length) << (bits - length), length

    def span(self) -> Span:
        first, length = self.network()
        return first, first + (1 << (BITS[self.family] - length)) - 1


@dataclass(frozen=True, slots=True)
class AddressList:
    """The addresses written out in a rule."""

    family: Family
    spans: tuple[Span, ...]
    trouble: UnloadableError | None = None  # It matters only if the rule is ever loaded.


def address_of(family: Family, value: int) -> Address:
    return IPv4Address(value) if family == 4 else IPv6Address(value)


def parse_cidr(text: str) -> Cidr:
    address, slash, prefix = text.partition("/")
    if not slash or _DIGITS.fullmatch(prefix):
        if _IPV4.fullmatch(address):
            return Cidr(4, _padded(address), "" if prefix == "32" else prefix)
        if (value := _ipv6(address)) is not None:
            return Cidr(6, value, "" if prefix == "128" else prefix)
    raise RefusedError(f"{quoted(text)} is not an address or a network", "write one such as 10.0.0.0/8")


def parse_list(text: str) -> AddressList:
    items = [_item(item) for item in text.split(",")]
    if len({item.family for item in items}) > 1:
        raise RefusedError("the list mixes IPv4 and IPv6", "write a rule for each family")
    if len(items) > 1 and "-" in text:
        raise RefusedError("a list cannot hold a range", "give the range a rule of its own")
    trouble = next((item.trouble for item in items if item.trouble), None)
    return AddressList(items[0].family, tuple(span for item in items for span in item.spans), trouble)


def _item(text: str) -> AddressList:
    start, slash, mask = text.partition("/")
    start, dash, end = (start, "", "") if slash else text.partition("-")
    family, first = _loose(start)
    last = first
    if dash:
        end_family, last = _loose(end)
        if end_family != family or last < first:
            raise RefusedError(f"{quoted(text)} is not a range", "write the lower address first, in one family")
    elif _DIGITS.fullmatch(mask):
        last = _last(text, family, first, number(mask))
    elif slash and not mask:
        raise RefusedError(f"{quoted(text)} has no prefix length", _USUAL_FORMS)

    try:
        for word in filter(None, (start, end)):
            _check_spelling(word)
        if _DIGITS.fullmatch(mask):
            decimal(mask)
        elif slash:
            first, last = Cidr(family, first, str(_netmask_length(family, mask))).span()
    except UnloadableError as trouble:
        return AddressList(family, (), trouble)
    return AddressList(family, ((first, last),))


def _last(text: str, family: Family, first: int, length: int) -> int:
    if length > BITS[family]:
        raise RefusedError(f"the prefix of {quoted(text)} is too long", f"write /{BITS[family]} or less")
    hosts = (1 << (BITS[family] - length)) - 1
    if first & hosts:
        network = f"{address_of(family, first & ~hosts)}/{length}"
        raise RefusedError(f"{quoted(text)} has host bits set", f"write {network}, or the address alone")
    return first | hosts


def _loose(text: str) -> tuple[Family, int]:
    """In a rule, 10.1 is 10.1.0.0."""
    if _SHORT_IPV4.fullmatch(text) and all(int(octet) < 256 for octet in text.split(".")):
        return 4, _padded(text)
    head, _, tail = text.rpartition(":")
    if "." in tail and _SHORT_IPV4.fullmatch(tail) and all(int(octet) < 256 for octet in tail.split(".")):
        value = _ipv6(f"{head}:{IPv4Address(_padded(tail))}")
    else:
        value = _ipv6(text)
    if value is None or text.count(":") > 7:
        raise RefusedError(f"{quoted(text)} is not an address", _USUAL_FORMS)
    return 6, value


def _check_spelling(address: str) -> None:
    if ":" not in address:
        for octet in address.split("."):
            decimal(octet)
    elif _ipv6(address) is None:
        raise UnloadableError(f"ip6tables refuses {quoted(address)}", _USUAL_FORMS)


def _netmask_length(family: Family, mask: str) -> int:
    """Proxmox checks nothing after a slash unless it is a number, and iptables knows 255.255.0.0."""
    if family == 4 and _IPV4.fullmatch(mask):
        hosts = _padded(mask) ^ 0xFFFFFFFF
        if not hosts & (hosts + 1):
            return 32 - hosts.bit_length()
    raise UnloadableError(f"{quoted('/' + mask)} is neither a prefix length nor a plain netmask", _USUAL_FORMS)


def _padded(ipv4: str) -> int:
    return int.from_bytes(bytes(map(int, ipv4.split("."))).ljust(4, b"\0"))


def _ipv6(text: str) -> int | None:
    try:
        return int(IPv6Address(text)) if _IPV6_CHARACTERS.fullmatch(text) else None
    except ValueError:
        return None
