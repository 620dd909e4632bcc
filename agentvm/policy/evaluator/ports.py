"""Port lists: what Proxmox checks, and then what iptables makes of them."""

import re

from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.addresses import Span
from agentvm.policy.evaluator.source import RefusedError, UnloadableError, decimal, number, quoted

_NUMBERS = re.compile(r"([0-9]+)(?::([0-9]+))?")
_MOST = 15  # What iptables' multiport holds. A range takes two places.
_TOO_MANY = (f"the list has more than {_MOST} ports, a range counting as two", "split it over two rules")


def check_ports(text: str, *, icmp: bool = False) -> None:
    """With `icmp` the list may name types, since -dport once stood for -icmp-type."""
    count, has_type = 0, False
    for item in text.split(","):
        if numbers := _NUMBERS.fullmatch(item):
            ends = [number(end) for end in numbers.groups() if end]
            count += len(ends)
            if max(ends) > 65535 or ends != sorted(ends):
                raise RefusedError(f"{quoted(item)} is no port or range", "write LOW:HIGH, up to 65535")
        elif icmp and any(item in names.icmp_types(family) for family in names.FAMILIES):
            has_type = True
        elif item not in names.services():
            raise RefusedError(f"{quoted(item)} is not a port", "write a number, LOW:HIGH or a name in /etc/services")
    if has_type and count:
        raise RefusedError("the list mixes ICMP types and ports", "write one -icmp-type a rule")
    if count > _MOST:
        raise RefusedError(*_TOO_MANY)


def load_ports(text: str, protocol: int) -> tuple[Span, ...]:
    """The ports of a list that has passed `check_ports`."""
    items = text.split(",")
    listed = len(items) > 1
    if protocol == names.UDPLITE and not listed:
        raise UnloadableError("iptables matches udplite ports only in a list", "write the port twice, as in 5,5")
    if len(items) + text.count(":") > _MOST:  # Proxmox leaves the names out of its count.
        raise UnloadableError(*_TOO_MANY)
    return tuple(_span(item, names.WITH_PORTS[protocol], listed) for item in items)


def _span(item: str, protocol: str, listed: bool) -> Span:
    if numbers := _NUMBERS.fullmatch(item):
        first, last = decimal(numbers[1]), decimal(numbers[2] or numbers[1])
        if listed and numbers[2] and first == last:
            raise UnloadableError(f"iptables refuses the range {quoted(item)} in a list", f"write {first}")
        return first, last
    service = names.services()[item]
    # For one UDP port, and only there, iptables takes a name of any protocol.
    if protocol not in service.protocols and (listed or protocol != "udp"):
        raise UnloadableError(f"iptables knows no {protocol} service {quoted(item)}", f"write {service.port}")
    return service.port, service.port
