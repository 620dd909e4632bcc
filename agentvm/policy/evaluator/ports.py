"""Port lists in firewall rules. A list is checked twice: by Proxmox's parser, and by iptables when it is loaded."""

import re

from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import Interval
from agentvm.policy.evaluator.lines import SkippedLineError, UnloadableError, parse_decimal, parse_digits, quote

_PORT_RANGE = re.compile(r"([0-9]+)(?::([0-9]+))?")
_MAX_PORTS = 15  # The limit of iptables' multiport match, in which a range counts as two ports.
_TOO_MANY_PORTS = (f"the list has more than {_MAX_PORTS} ports, a range counting as two", "split it over two rules")


def validate_ports(text: str, *, icmp: bool = False) -> None:
    """Raise if Proxmox rejects the port list. `icmp` allows ICMP type names, which older rules put in -dport."""
    count, has_icmp_type = 0, False
    for item in text.split(","):
        if numbers := _PORT_RANGE.fullmatch(item):
            ends = [parse_digits(end) for end in numbers.groups() if end]
            count += len(ends)
            if max(ends) > 65535 or ends != sorted(ends):
                raise SkippedLineError(f"{quote(item)} is not a port or a range", "write LOW:HIGH, up to 65535")
        elif icmp and any(item in tables.icmp_types(family) for family in tables.FAMILIES):
            has_icmp_type = True
        elif item not in tables.services():
            raise SkippedLineError(
                f"{quote(item)} is not a port", "write a number, LOW:HIGH or a name in /etc/services"
            )
    if has_icmp_type and count:
        raise SkippedLineError("the list mixes ICMP types and ports", "write one -icmp-type per rule")
    if count > _MAX_PORTS:
        raise SkippedLineError(*_TOO_MANY_PORTS)


def load_ports(text: str, protocol: int) -> tuple[Interval, ...]:
    """Return the port ranges of a list that has passed `validate_ports`. Raise if iptables refuses the list."""
    items = text.split(",")
    in_list = len(items) > 1
    if protocol == tables.UDPLITE and not in_list:
        raise UnloadableError("iptables matches udplite ports only in a list", "write the port twice, as in 5,5")
    if len(items) + text.count(":") > _MAX_PORTS:  # Proxmox's count left out names such as `ssh`; iptables' does not.
        raise UnloadableError(*_TOO_MANY_PORTS)
    return tuple(_load_port_range(item, tables.PORT_PROTOCOLS[protocol], in_list) for item in items)


def _load_port_range(item: str, protocol: str, in_list: bool) -> Interval:
    if numbers := _PORT_RANGE.fullmatch(item):
        first, last = parse_decimal(numbers[1]), parse_decimal(numbers[2] or numbers[1])
        if in_list and numbers[2] and first == last:
            raise UnloadableError(f"iptables refuses the range {quote(item)} in a list", f"write {first}")
        return first, last
    service = tables.services()[item]
    # The service must exist for this protocol, except that iptables takes any service name as a rule's only UDP port.
    if protocol not in service.protocols and (in_list or protocol != "udp"):
        raise UnloadableError(f"iptables knows no {protocol} service {quote(item)}", f"write {service.port}")
    return service.port, service.port
