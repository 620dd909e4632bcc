"""One rule line, read and checked against what stands above it."""

import re

from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, NAME, parse_list
from agentvm.policy.evaluator.config import ParsedRule, Scope
from agentvm.policy.evaluator.names import Family
from agentvm.policy.evaluator.ports import check_ports
from agentvm.policy.evaluator.source import Line, RefusedError, quoted

LOG_LEVELS = "emerg|alert|crit|err|warning|notice|info|debug|nolog"
ICMP_PROTOCOLS: dict[str, Family] = {"icmp": 4, "icmpv6": 6, "ipv6-icmp": 6}
SET_REFERENCE = re.compile(rf"\+(?:(guest|dc|sdn)/)?({NAME})")
LONGEST_NAME = 64

_HEAD = re.compile(r"(\S+)\s+(\S+)\s*", re.ASCII)
_MACRO = re.compile(r"(.+)\((ACCEPT|DROP|REJECT)\)")
_PARAMETER = re.compile(
    rf"(?:(-i|-p|--?(?:proto|dport|sport|source|dest|icmp-type)) (\S+)|--?log (?:{LOG_LEVELS}))\s*", re.ASCII
)
_SDN_SET = re.compile(r"[A-Za-z][A-Za-z0-9]{1,7}-(?:all|gateway|no-gateway|dhcp)|guest-ipam-[0-9]+")


def parse_rule(line: Line, scope: Scope) -> tuple[ParsedRule, list[str]]:
    """The rule, and the parameters that it gives more than once."""
    text = line.raw.partition("#")[0]
    if not (head := _HEAD.match(text)):
        raise RefusedError("it is not a rule", "start it with IN, OUT or GROUP, and an action or a group")
    kind, action, macro = head[1].lower(), head[2], None
    if kind != "group" and (call := _MACRO.fullmatch(action)):
        macro, action = None if call[1] == "0" else call[1], call[2]
    parameters, repeated = _parameters(text, head.end(), kind)

    # Perl takes "0" for false, so Proxmox checks no parameter with that value.
    given = {name: value for name, value in parameters.items() if value != "0"}
    _check_head(kind, action, given.get("i"), in_group=scope.guest is None)
    _check_transport(given)
    families = {_peer_family(given[side], scope) for side in ("source", "dest") if side in given}
    families = (families | {ICMP_PROTOCOLS.get(given.get("proto", ""))}) - {None}
    if len(families) > 1:
        raise RefusedError("it mixes IPv4 and IPv6", "write a rule for each family")
    rule = ParsedRule(line, kind, action, macro, parameters, next(iter(families), None))
    expand(rule, rule.family)
    return rule, repeated


def expand(rule: ParsedRule, family: Family | None) -> list[dict[str, str]]:
    """The rule's parameters, once for each part of its macro."""
    if not rule.macro:
        return [rule.parameters]
    if (parts := names.macro(rule.macro, family)) is None:
        raise RefusedError(f"there is no macro {quoted(rule.macro)}", "use -p and -dport")
    for part in parts:
        for name, value in part.items():
            if rule.parameters.get(name, value) != value:
                raise RefusedError(f"the macro already sets -{name} to {value}", f"drop the macro, or -{name}")
    return [rule.parameters | part for part in parts]


def may_be_sdn_set(prefix: str | None, name: str) -> bool:
    """The SDN makes sets that are in neither file."""
    return prefix in (None, "sdn") and bool(_SDN_SET.fullmatch(name))


def protocol_number(text: str) -> int | None:
    known = names.protocols()
    return known[text] if text in known else next((value for value in known.values() if str(value) == text), None)


def _parameters(text: str, position: int, kind: str) -> tuple[dict[str, str], list[str]]:
    parameters: dict[str, str] = {}
    repeated = []
    while position < len(text):
        found = _PARAMETER.match(text, position)
        if kind == "group" and not (found and found[1] == "-i"):
            raise RefusedError(f"a GROUP line cannot have {quoted(text[position:])}", "give it nothing but -i")
        if not found:
            fix = "use -source, -dest, -p, -sport, -dport, -icmp-type, -i or -log, then exactly one space and a value"
            raise RefusedError(f"it cannot read {quoted(text[position:])}", fix)
        if found[1]:
            name = "proto" if found[1] == "-p" else found[1].lstrip("-")
            if parameters.get(name, found[2]) != found[2]:
                repeated.append(name)
            parameters[name] = found[2]
        position = found.end()
    return parameters, repeated


def _check_head(kind: str, action: str, nic: str | None, *, in_group: bool) -> None:
    if kind not in ("in", "out", "forward" if in_group else "group"):
        raise RefusedError(f"a rule here cannot start with {quoted(kind.upper())}", "start it with IN or OUT")
    if kind == "group" and not re.fullmatch(NAME, action):
        raise RefusedError(f"{quoted(action)} is not a group's name", "use a letter, then letters, digits, - or _")
    if kind != "group" and action not in ("ACCEPT", "DROP", "REJECT"):
        raise RefusedError(f"{quoted(action)} is not an action", "write ACCEPT, DROP or REJECT, in capitals")
    if nic and in_group:
        raise RefusedError("a rule in a group cannot have -i", "move -i to the guest's GROUP line")
    if nic and not re.fullmatch(r"net[0-9]{1,18}", nic):
        raise RefusedError(f"{quoted(nic)} is not the name of a NIC", "write it as the VM has it, such as net0")


def _check_transport(given: dict[str, str]) -> None:
    proto = given.get("proto", "")
    protocol, icmp_family = protocol_number(proto), ICMP_PROTOCOLS.get(proto)
    if proto and protocol is None:
        raise RefusedError(f"there is no protocol {quoted(proto)}", "use a lower-case name from /etc/protocols")
    for side in ("dport", "sport"):
        if side in given:
            as_type = side == "dport" and icmp_family is not None
            if protocol not in names.WITH_PORTS and not as_type:
                raise RefusedError(f"-{side} needs a protocol that has ports", "add -p tcp or -p udp")
            check_ports(given[side], icmp=as_type)
    if icmp_type := given.get("icmp-type"):
        if not icmp_family or "dport" in given:
            raise RefusedError("-icmp-type needs an ICMP protocol, and no -dport", "write -p icmp or -p icmpv6")
        if icmp_type not in names.icmp_types(icmp_family):
            raise RefusedError(f"{proto} has no type {quoted(icmp_type)}", "use a name, such as echo-request")


def _peer_family(text: str, scope: Scope) -> Family | None:
    """A name has only to exist somewhere above. Whether it does in the scope given shows when it is compiled."""
    alias = ALIAS_REFERENCE.fullmatch(text)
    if not alias and not text.startswith("+"):
        return parse_list(text).family
    if len(text.removeprefix("+")) > LONGEST_NAME:
        raise RefusedError(f"{quoted(text)} is too long", f"keep name and scope within {LONGEST_NAME} characters")
    if alias:
        if not scope.alias(None, alias[2]):
            raise RefusedError(f"no alias {quoted(alias[2])} is defined above it", "define it above the rule")
        cidr = scope.alias(alias[1], alias[2])
        return cidr.family if cidr else None
    if not (ipset := SET_REFERENCE.fullmatch(text)):
        raise RefusedError(f"{quoted(text)} is not the name of a set", "name one set, as +guest/name or +dc/name")
    prefix, name = ipset.groups()
    if scope.owner_of_set(None, name) or may_be_sdn_set(prefix, name):
        return None
    if scope.owner_of_set(None, name.lower()):
        raise RefusedError("a set's header is lower-cased, and a reference is not", f"write {text.lower()}")
    raise RefusedError(f"no set {quoted(name)} is defined above it", "put the set's [IPSET] section above the rule")
