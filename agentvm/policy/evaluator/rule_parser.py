"""Parsing of one rule line, which may refer only to the aliases and sets defined above it."""

import re

from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, NAME, parse_address_list
from agentvm.policy.evaluator.config import LookupScope, ParsedRule
from agentvm.policy.evaluator.lines import Line, SkippedLineError, quote
from agentvm.policy.evaluator.ports import validate_ports
from agentvm.policy.evaluator.tables import Family

LOG_LEVELS = "emerg|alert|crit|err|warning|notice|info|debug|nolog"
ICMP_PROTOCOLS: dict[str, Family] = {"icmp": 4, "icmpv6": 6, "ipv6-icmp": 6}
SET_REFERENCE = re.compile(rf"\+(?:(guest|dc|sdn)/)?({NAME})")
MAX_NAME_LENGTH = 64

_DIRECTION_AND_ACTION = re.compile(r"(\S+)\s+(\S+)\s*", re.ASCII)
_MACRO = re.compile(r"(.+)\((ACCEPT|DROP|REJECT)\)")
_PARAMETER = re.compile(
    rf"(?:(-i|-p|--?(?:proto|dport|sport|source|dest|icmp-type)) (\S+)|--?log (?:{LOG_LEVELS}))\s*", re.ASCII
)
_SDN_SET = re.compile(r"[A-Za-z][A-Za-z0-9]{1,7}-(?:all|gateway|no-gateway|dhcp)|guest-ipam-[0-9]+")


def parse_rule(line: Line, scope: LookupScope) -> tuple[ParsedRule, list[str]]:
    """Return the rule, and the names of the parameters that it repeats with different values."""
    text = line.raw.partition("#")[0]
    if not (head := _DIRECTION_AND_ACTION.match(text)):
        raise SkippedLineError("it is not a rule", "start it with IN, OUT or GROUP, and an action or a group")
    kind, action, macro = head[1].lower(), head[2], None
    if kind != "group" and (call := _MACRO.fullmatch(action)):
        macro, action = None if call[1] == "0" else call[1], call[2]
    parameters, repeated = _parse_parameters(text, head.end(), kind)

    # Proxmox is written in Perl, where "0" is false, so it skips validation of any parameter whose value is "0".
    given = {name: value for name, value in parameters.items() if value != "0"}
    _validate_kind_action_and_nic(kind, action, given.get("i"), in_group=scope.guest is None)
    _validate_protocol_and_ports(given)
    families = {_peer_family(given[side], scope) for side in ("source", "dest") if side in given}
    families = (families | {ICMP_PROTOCOLS.get(given.get("proto", ""))}) - {None}
    if len(families) > 1:
        raise SkippedLineError("it mixes IPv4 and IPv6", "write a rule for each family")
    rule = ParsedRule(line, kind, action, macro, parameters, next(iter(families), None))
    expand_macro(rule, rule.family)
    return rule, repeated


def expand_macro(rule: ParsedRule, family: Family | None) -> list[dict[str, str]]:
    """Return the parameters of each rule that this rule's macro expands to, or just its own if it has no macro."""
    if not rule.macro:
        return [rule.parameters]
    if (parts := tables.macro_parts(rule.macro, family)) is None:
        raise SkippedLineError(f"there is no macro {quote(rule.macro)}", "use -p and -dport")
    for part in parts:
        for name, value in part.items():
            if rule.parameters.get(name, value) != value:
                raise SkippedLineError(f"the macro already sets -{name} to {value}", f"drop the macro, or -{name}")
    return [rule.parameters | part for part in parts]


def may_be_sdn_set(prefix: str | None, name: str) -> bool:
    """Return whether Proxmox's software-defined networking could create a set with this name at run time."""
    return prefix in (None, "sdn") and bool(_SDN_SET.fullmatch(name))


def protocol_number(text: str) -> int | None:
    known = tables.protocols()
    return known[text] if text in known else next((value for value in known.values() if str(value) == text), None)


def _parse_parameters(text: str, position: int, kind: str) -> tuple[dict[str, str], list[str]]:
    parameters: dict[str, str] = {}
    repeated = []
    while position < len(text):
        found = _PARAMETER.match(text, position)
        if kind == "group" and not (found and found[1] == "-i"):
            raise SkippedLineError(f"a GROUP line cannot have {quote(text[position:])}", "give it nothing but -i")
        if not found:
            fix = "use -source, -dest, -p, -sport, -dport, -icmp-type, -i or -log, then exactly one space and a value"
            raise SkippedLineError(f"{quote(text[position:])} is not a valid parameter", fix)
        if found[1]:
            name = "proto" if found[1] == "-p" else found[1].lstrip("-")
            if parameters.get(name, found[2]) != found[2]:
                repeated.append(name)
            parameters[name] = found[2]
        position = found.end()
    return parameters, repeated


def _validate_kind_action_and_nic(kind: str, action: str, nic: str | None, *, in_group: bool) -> None:
    if kind not in ("in", "out", "forward" if in_group else "group"):
        raise SkippedLineError(f"a rule here cannot start with {quote(kind.upper())}", "start it with IN or OUT")
    if kind == "group" and not re.fullmatch(NAME, action):
        raise SkippedLineError(f"{quote(action)} is not a group's name", "use a letter, then letters, digits, - or _")
    if kind != "group" and action not in ("ACCEPT", "DROP", "REJECT"):
        raise SkippedLineError(f"{quote(action)} is not an action", "write ACCEPT, DROP or REJECT, in capitals")
    if nic and in_group:
        raise SkippedLineError("a rule in a group cannot have -i", "move -i to the guest's GROUP line")
    if nic and not re.fullmatch(r"net[0-9]{1,18}", nic):
        raise SkippedLineError(f"{quote(nic)} is not the name of a NIC", "write it as the VM has it, such as net0")


def _validate_protocol_and_ports(given: dict[str, str]) -> None:
    proto = given.get("proto", "")
    protocol, icmp_family = protocol_number(proto), ICMP_PROTOCOLS.get(proto)
    if proto and protocol is None:
        raise SkippedLineError(f"there is no protocol {quote(proto)}", "use a lower-case name from /etc/protocols")
    for side in ("dport", "sport"):
        if side in given:
            is_icmp_type = side == "dport" and icmp_family is not None
            if protocol not in tables.PORT_PROTOCOLS and not is_icmp_type:
                raise SkippedLineError(f"-{side} needs a protocol that has ports", "add -p tcp or -p udp")
            validate_ports(given[side], icmp=is_icmp_type)
    if icmp_type := given.get("icmp-type"):
        if not icmp_family or "dport" in given:
            raise SkippedLineError("-icmp-type needs an ICMP protocol, and no -dport", "write -p icmp or -p icmpv6")
        if icmp_type not in tables.icmp_types(icmp_family):
            raise SkippedLineError(f"{proto} has no type {quote(icmp_type)}", "use a name, such as echo-request")


def _peer_family(text: str, scope: LookupScope) -> Family | None:
    """Validate a -source or -dest, and return its address family if it has one.

    An alias or set passes if either .fw file defines it. Proxmox checks a `guest/` or `dc/` prefix later, on compiling.
    """
    alias = ALIAS_REFERENCE.fullmatch(text)
    if not alias and not text.startswith("+"):
        return parse_address_list(text).family
    if len(text.removeprefix("+")) > MAX_NAME_LENGTH:
        raise SkippedLineError(f"{quote(text)} is too long", f"keep name and scope within {MAX_NAME_LENGTH} characters")
    if alias:
        if not scope.alias(None, alias[2]):
            raise SkippedLineError(f"no alias {quote(alias[2])} is defined above it", "define it above the rule")
        cidr = scope.alias(alias[1], alias[2])
        return cidr.family if cidr else None
    if not (ipset := SET_REFERENCE.fullmatch(text)):
        raise SkippedLineError(f"{quote(text)} is not the name of a set", "name one set, as +guest/name or +dc/name")
    prefix, name = ipset.groups()
    if scope.file_with_set(None, name) or may_be_sdn_set(prefix, name):
        return None
    if scope.file_with_set(None, name.lower()):
        raise SkippedLineError("a set's header is lower-cased, and a reference is not", f"write {text.lower()}")
    raise SkippedLineError(f"no set {quote(name)} is defined above it", "put the set's [IPSET] section above the rule")
