"""From a parsed rule to what it matches in one family, with every name looked up."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, Span, parse_list
from agentvm.policy.evaluator.config import ParsedRule, Scope
from agentvm.policy.evaluator.ipsets import IpSet, sdn_set
from agentvm.policy.evaluator.names import Family, IcmpType
from agentvm.policy.evaluator.ports import load_ports
from agentvm.policy.evaluator.rules import ICMP_PROTOCOLS, SET_REFERENCE, expand, may_be_sdn_set, protocol_number
from agentvm.policy.evaluator.source import Line, RefusedError, UnloadableError, decimal, number, quoted

Peer = IpSet | tuple[Span, ...]
Sets = Mapping[tuple[str, str], IpSet]

_ANY_ICMP = 255  # To iptables, and not to ip6tables.


@dataclass(frozen=True, slots=True)
class Step:
    """One rule in the kernel. A part that is None matches everything."""

    line: Line
    action: str
    source: Peer | None = None
    dest: Peer | None = None
    protocol: int | None = None
    sports: tuple[Span, ...] | None = None
    dports: tuple[Span, ...] | None = None
    icmp: tuple[IcmpType, ...] = ()  # Each has to match.


def compile_rule(rule: ParsedRule, family: Family, scope: Scope, sets: Sets) -> list[Step]:
    if rule.family not in (None, family):
        return []
    parts = expand(rule, family)
    # Proxmox compiles the whole of a rule before any of it is loaded, so its own refusals come first.
    for part in parts:
        _check(part, rule.line, scope, sets)
    return [_step(rule, part, family, scope, sets) for part in parts]


def _check(part: dict[str, str], line: Line, scope: Scope, sets: Sets) -> None:
    for text in (part.get("source", ""), part.get("dest", "")):
        if text.startswith("+"):
            _ipset(text, line, scope, sets)
        elif (alias := ALIAS_REFERENCE.fullmatch(text)) and not scope.alias(alias[1], alias[2]):
            raise RefusedError(f"the alias {quoted(text)} is not in that scope", "name the scope that defines it")
    proto = part.get("proto", "0")
    if proto == "0":
        return
    if (dport := part.get("dport")) and protocol_number(proto) not in names.WITH_PORTS:
        if proto not in ("icmp", "icmpv6"):
            raise RefusedError(f"{proto} has no ports", "drop -dport; for an ICMP type use -icmp-type")
        is_number = re.fullmatch("[0-9]+", dport) and number(dport) < 256
        if not is_number and dport not in names.icmp_types(ICMP_PROTOCOLS[proto]):
            raise RefusedError(f"{proto} has no type {quoted(dport)}", "write one -icmp-type a rule")
    if "icmp-type" in part and proto not in ICMP_PROTOCOLS:
        raise RefusedError(f"{proto} has no ICMP types", "drop -icmp-type")


def _step(rule: ParsedRule, part: dict[str, str], family: Family, scope: Scope, sets: Sets) -> Step:
    source, dest = (_peer(part.get(side, "0"), rule.line, family, scope, sets) for side in ("source", "dest"))
    proto = part.get("proto", "0")
    if not (protocol := protocol_number(proto)):
        return Step(rule.line, rule.action, source, dest)
    if protocol > 255:
        raise UnloadableError(f"{proto} is no protocol that a packet can have", "write -p tcp")
    if proto in ICMP_PROTOCOLS:
        types = [_icmp_type(part[name], family) for name in ("icmp-type", "dport") if name in part]
        icmp = tuple(wanted for wanted in types if family == 6 or wanted.type != _ANY_ICMP)
        return Step(rule.line, rule.action, source, dest, protocol, icmp=icmp)
    sports, dports = (
        None if part.get(side, "0") == "0" else load_ports(part[side], protocol) for side in ("sport", "dport")
    )
    return Step(rule.line, rule.action, source, dest, protocol, sports, dports)


def _icmp_type(text: str, family: Family) -> IcmpType:
    return names.icmp_types(family).get(text) or IcmpType(decimal(text))


def _peer(text: str, line: Line, family: Family, scope: Scope, sets: Sets) -> Peer | None:
    if text == "0":
        return None
    if text.startswith("+"):
        return _ipset(text, line, scope, sets)
    if (alias := ALIAS_REFERENCE.fullmatch(text)) and (cidr := scope.alias(alias[1], alias[2])):
        if cidr.family != family:
            cause = f"the alias {quoted(text)} gets its value below the rule, and is loaded for the wrong family"
            raise UnloadableError(cause, "define it once, above the rule")
        return (cidr.span(),)
    addresses = parse_list(text)
    if addresses.trouble:
        raise addresses.trouble
    return addresses.spans


def _ipset(text: str, line: Line, scope: Scope, sets: Sets) -> IpSet:
    reference = SET_REFERENCE.fullmatch(text)
    assert reference, "the parser checked it"
    prefix, name = reference.groups()
    if owner := scope.owner_of_set(prefix, name):
        return sets[owner.file, name]
    if (prefix, name) == ("dc", "management"):
        return sets["cluster", name]
    if may_be_sdn_set(prefix, name):
        return sdn_set(line)
    raise RefusedError(f"the set {quoted(text)} is not in that scope", "name the scope that defines it")
