"""IP sets and rules in the form that the kernel receives, with every alias and set name resolved."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, Cidr, Interval, parse_address_list
from agentvm.policy.evaluator.config import LookupScope, ParsedFile, ParsedRule, ParsedSet
from agentvm.policy.evaluator.lines import (
    Line,
    Problem,
    SkippedLineError,
    UnloadableError,
    parse_decimal,
    parse_digits,
    quote,
)
from agentvm.policy.evaluator.nic import NicConfig
from agentvm.policy.evaluator.ports import load_ports
from agentvm.policy.evaluator.rule_parser import (
    ICMP_PROTOCOLS,
    SET_REFERENCE,
    expand_macro,
    may_be_sdn_set,
    protocol_number,
)
from agentvm.policy.evaluator.tables import FAMILIES, Family, IcmpType

_LINK_LOCAL = Cidr(6, 0xFE80 << 112, "10")
_ANY_ICMP = 255  # iptables treats this ICMP type as a wildcard, but ip6tables does not.


@dataclass(frozen=True, eq=False)
class IpSet:
    """An IP set as the kernel holds it. The narrowest entry that covers an address includes or excludes it."""

    line: Line
    # Maps each network, as (first address, prefix length), to True if it is included, or False if excluded with `!`.
    networks: Mapping[Family, Mapping[tuple[int, int], bool]]
    incomplete: bool = False  # True if Proxmox adds members at run time, which the .fw files do not show.


AddressMatch = IpSet | tuple[Interval, ...]
SetsByName = Mapping[tuple[str, str], IpSet]
_Entries = dict[Cidr, tuple[bool, Line]]  # For each network: whether it is a member, and the line that lists it.


def compile_sets(scope: LookupScope, nics: Iterable[NicConfig], problems: list[Problem]) -> SetsByName:
    """Return every IP set by file and name. Unused sets count too: an error in any set halts the firewall update."""
    cluster, guest = scope
    implied = {("guest", f"ipfilter-{nic.name}"): _link_local_entries(nic) for nic in nics if nic.firewall}
    node_network = cluster.aliases.get("local_network")
    implied["cluster", "management"] = [(node_network, True)] if node_network else []

    sets: dict[tuple[str, str], IpSet] = {}
    for config in scope.files():
        file_scope = LookupScope(cluster, guest if config is guest else None)
        for name, parsed in _sets_to_load(config, implied).items():
            key = config.file, name
            members = _resolve_entries(parsed, file_scope, problems)
            members |= {cidr: (is_member, parsed.line) for cidr, is_member in implied.get(key, ())}
            incomplete = key == ("cluster", "management") and not node_network
            sets[key] = IpSet(parsed.line, _build_kernel_networks(members, problems), incomplete)
    return sets


def _sets_to_load(config: ParsedFile, implied: Iterable[tuple[str, str]]) -> dict[str, ParsedSet]:
    """Return the sets that a file declares, and an empty one for each set that Proxmox creates implicitly."""
    if config.file == "cluster":
        return {"management": ParsedSet(config.options_line)} | config.ipsets
    ipfilter = config.option("ipfilter", "0")
    empty = {name: ParsedSet(ipfilter.line) for file, name in implied if file == "guest" and ipfilter.value == "1"}
    return empty | config.ipsets


def _link_local_entries(nic: NicConfig) -> list[tuple[Cidr, bool]]:
    return [(Cidr(6, nic.link_local, ""), True), (_LINK_LOCAL, False)]


def _resolve_entries(parsed: ParsedSet, scope: LookupScope, problems: list[Problem]) -> _Entries:
    members: _Entries = {}
    for entry in parsed.entries:
        if not entry.valid:
            continue
        alias = None if entry.cidr else ALIAS_REFERENCE.fullmatch(entry.text)
        if cidr := scope.alias(alias[1], alias[2]) if alias else entry.cidr:
            members[cidr] = not entry.nomatch, entry.line
        else:
            cause = f"Proxmox skips line {entry.line.number}: a datacenter set cannot hold {quote(entry.text)}"
            problems.append(Problem("skipped-line", entry.line, cause, "write dc/ instead of guest/"))
    return members


def _build_kernel_networks(members: _Entries, problems: list[Problem]) -> dict[Family, dict[tuple[int, int], bool]]:
    networks: dict[Family, dict[tuple[int, int], bool]] = {family: {} for family in FAMILIES}
    for cidr, (is_member, line) in members.items():
        try:
            network = cidr.network()
            if network[1] == 0:
                raise UnloadableError("ipset refuses the /0 behind this alias", "write two /1 networks")
            if network in networks[cidr.family]:
                raise UnloadableError("ipset refuses a second entry for one network", "keep one of the two")
            networks[cidr.family][network] = is_member
        except UnloadableError as error:
            problems.append(error.as_problem(line))
    return networks


@dataclass(frozen=True, slots=True)
class KernelRule:
    """One iptables rule. A field that is None matches every packet."""

    line: Line
    action: str
    source: AddressMatch | None = None
    dest: AddressMatch | None = None
    protocol: int | None = None
    sports: tuple[Interval, ...] | None = None
    dports: tuple[Interval, ...] | None = None
    icmp: tuple[IcmpType, ...] = ()  # A packet must match all of these types.


def compile_rule(rule: ParsedRule, family: Family, scope: LookupScope, sets: SetsByName) -> list[KernelRule]:
    if rule.family not in (None, family):
        return []
    expansions = expand_macro(rule, family)
    # Proxmox validates all of a macro's rules before iptables sees any, so look for Proxmox's errors first.
    for params in expansions:
        _validate_expanded_rule(params, rule.line, scope, sets)
    return [_build_kernel_rule(rule, params, family, scope, sets) for params in expansions]


def _validate_expanded_rule(params: dict[str, str], line: Line, scope: LookupScope, sets: SetsByName) -> None:
    for text in (params.get("source", ""), params.get("dest", "")):
        if text.startswith("+"):
            _resolve_set(text, line, scope, sets)
        elif (alias := ALIAS_REFERENCE.fullmatch(text)) and not scope.alias(alias[1], alias[2]):
            raise SkippedLineError(f"the alias {quote(text)} is not in that scope", "name the scope that defines it")
    proto = params.get("proto", "0")
    if proto == "0":
        return
    if (dport := params.get("dport")) and protocol_number(proto) not in tables.PORT_PROTOCOLS:
        if proto not in ("icmp", "icmpv6"):
            raise SkippedLineError(f"{proto} has no ports", "drop -dport; for an ICMP type use -icmp-type")
        is_number = re.fullmatch("[0-9]+", dport) and parse_digits(dport) < 256
        if not is_number and dport not in tables.icmp_types(ICMP_PROTOCOLS[proto]):
            raise SkippedLineError(f"{proto} has no type {quote(dport)}", "write one -icmp-type per rule")
    if "icmp-type" in params and proto not in ICMP_PROTOCOLS:
        raise SkippedLineError(f"{proto} has no ICMP types", "drop -icmp-type")


def _build_kernel_rule(
    rule: ParsedRule, params: dict[str, str], family: Family, scope: LookupScope, sets: SetsByName
) -> KernelRule:
    source, dest = (_resolve_peer(params.get(side, "0"), rule.line, family, scope, sets) for side in ("source", "dest"))
    proto = params.get("proto", "0")
    if not (protocol := protocol_number(proto)):
        return KernelRule(rule.line, rule.action, source, dest)
    if protocol > 255:
        raise UnloadableError(f"{proto} is not a protocol that a packet can have", "write -p tcp")
    if proto in ICMP_PROTOCOLS:
        written = [params[name] for name in ("icmp-type", "dport") if name in params]
        types = [tables.icmp_types(family).get(text) or IcmpType(parse_decimal(text)) for text in written]
        icmp = tuple(icmp_type for icmp_type in types if family == 6 or icmp_type.type != _ANY_ICMP)
        return KernelRule(rule.line, rule.action, source, dest, protocol, icmp=icmp)
    sports, dports = (
        None if params.get(side, "0") == "0" else load_ports(params[side], protocol) for side in ("sport", "dport")
    )
    return KernelRule(rule.line, rule.action, source, dest, protocol, sports, dports)


def _resolve_peer(text: str, line: Line, family: Family, scope: LookupScope, sets: SetsByName) -> AddressMatch | None:
    if text == "0":
        return None
    if text.startswith("+"):
        return _resolve_set(text, line, scope, sets)
    if (alias := ALIAS_REFERENCE.fullmatch(text)) and (cidr := scope.alias(alias[1], alias[2])):
        if cidr.family != family:
            cause = f"the alias {quote(text)} gets its value below the rule, and is loaded for the wrong family"
            raise UnloadableError(cause, "define it once, above the rule")
        return (cidr.interval(),)
    addresses = parse_address_list(text)
    if addresses.load_error:
        raise addresses.load_error
    return addresses.intervals


def _resolve_set(text: str, line: Line, scope: LookupScope, sets: SetsByName) -> IpSet:
    reference = SET_REFERENCE.fullmatch(text)
    assert reference, "the parser checked it"
    prefix, name = reference.groups()
    if owner := scope.file_with_set(prefix, name):
        return sets[owner.file, name]
    if (prefix, name) == ("dc", "management"):
        return sets["cluster", name]
    if may_be_sdn_set(prefix, name):
        return IpSet(line, {4: {}, 6: {}}, incomplete=True)
    raise SkippedLineError(f"the set {quote(text)} is not in that scope", "name the scope that defines it")
