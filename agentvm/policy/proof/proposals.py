"""The edits that might end each kind of finding, best first. `remedies` checks each one before it is shown."""

import re
from collections.abc import Iterator
from ipaddress import summarize_address_range
from itertools import islice
from typing import NamedTuple

from agentvm.policy.evaluator import Line, NicFirewall, Problem, VmFirewall
from agentvm.policy.evaluator.addresses import make_address
from agentvm.policy.evaluator.config import LookupScope, ParsedFile, ParsedRule
from agentvm.policy.evaluator.lines import parse_digits
from agentvm.policy.evaluator.tables import BITS, TCP, UDP, Family
from agentvm.policy.proof.descriptions import example_ipv4_address
from agentvm.policy.proof.edits import Edit
from agentvm.policy.proof.intervals import IntervalSet, address_set, ipset_members
from agentvm.policy.proof.nic_audit import AuditFinding
from agentvm.policy.proof.packet_sets import ALL_PORTS, PacketSet, packets
from agentvm.policy.proof.respelling import respell

# The files do not say which address is the guest's or the user's. These are reserved for documentation.
_PLACEHOLDERS = {4: "192.0.2.10", 6: "2001:db8::10"}
_MAX_LISTED_NETWORKS = 20
_MAX_LIST_LENGTH = 512  # Proxmox's API, and so its web interface, takes no longer -dest.
_MAX_HOST_BITS = 4  # An entry of an ipfilter that is wider than this is a network, and not the guest's own addresses.

_OPTIONS = {
    "dhcp": ("dhcp: 0", "The guest may then need a static address."),
    "ndp": ("ndp: 0", "IPv6 may then stop working in the guest."),
    "forged-mac": ("macfilter: 1", "Nested VMs or containers with MAC addresses of their own are then cut off."),
    "tagged-frames": (
        "layer2_protocols: ARP",
        "Only the file can hold this option: the web interface and the API cannot.",
    ),
}
_DATACENTER_CAUTION = "This also turns on the nodes' own firewall. First make sure that it admits your computer."


class Proposal(NamedTuple):
    edits: tuple[Edit, ...]
    cautions: tuple[str, ...] = ()
    kept: PacketSet = PacketSet()  # The part of the finding's traffic that is meant to stay open.


def proposals(finding: AuditFinding, firewall: VmFirewall, local: PacketSet) -> Iterator[Proposal]:
    line, guest, nic = finding.line, firewall.guest, firewall.nics[finding.nic]
    link = nic.link
    match finding.kind:
        case "unfiltered":
            yield _switch_on(finding, firewall)
        case "crlf" | "bom":
            yield Proposal((_resave(line.file),))
        case "skipped-line" | "trailing-comment" | "misread-line" | "halts-update":
            yield Proposal(_respelled(line))
        case "open-policy":
            direction = finding.packet.direction
            caution = f"Only what an {direction.upper()} ACCEPT rule names then passes, so add the rules that you need."
            yield Proposal(_set_option(guest, f"policy_{direction}: DROP"), (caution,))
        case "local-reach":
            yield from _block_local(finding, _rule_at(line, firewall), local)
        case "inbound":
            yield from _narrow_inbound(finding, _rule_at(line, firewall))
        case "forged-arp" | "tagged-frames" if isinstance(link, Problem):
            yield Proposal(restored := _restore_link_filter(link, firewall))
            # Pinning the address also deletes a bad entry of the ipfilter, so only the datacenter's edit goes with it.
            also = restored if link.line.file == "cluster" else ()
            yield from (each._replace(edits=also + each.edits) for each in _pin_address(nic, guest))
        case "forged-source" | "forged-arp":
            yield from _pin_address(nic, guest)
        case kind if kind in _OPTIONS:
            setting, caution = _OPTIONS[kind]
            yield Proposal(_set_option(guest, setting), (caution,))


def _resave(file: str) -> Edit:
    return Edit("resave", Line(file, 1, ""))


def _respelled(line: Line) -> tuple[Edit, ...]:
    new = tuple(respell(line.raw))
    return (Edit("replace", line, new),) if new and new != (line.raw,) else ()


def _set_option(file: ParsedFile, setting: str) -> tuple[Edit, ...]:
    name = setting.partition(":")[0]
    if name in file.options:
        return (Edit("replace", file.options[name].line, (setting,)),)
    if not file.options_line.raw:
        return (Edit("append", file.options_line, ("[OPTIONS]", setting)),)
    line, problem = file.skipped_options.get(name, (None, None))
    if line and problem and problem.line == line:
        return (Edit("replace", line, (*_comment(line), setting)),)
    return (Edit("insert-below", file.options_line, (setting,)),)


def _comment(line: Line) -> list[str]:
    return re.findall("#[^\r]*", line.raw)[:1]


def _switch_on(finding: AuditFinding, firewall: VmFirewall) -> Proposal:
    """Propose to turn on each of the three switches that is off: the datacenter's, the guest's and the NIC's."""
    nic = firewall.nics[finding.nic]
    cautions = ["The guest's rules then apply. Run the audit again to see what they leave open."]
    edits = list(_enable(firewall.guest))
    if not nic.datacenter_enabled:
        edits += _enable(firewall.cluster)
        cautions.append(_DATACENTER_CAUTION)
    if not nic.nic.firewall:
        settings = [each for each in nic.nic.line.raw.strip().split(",") if each and not each.startswith("firewall=")]
        edits.append(Edit("replace", nic.nic.line, (",".join([*settings, "firewall=1"]),)))
    return Proposal(tuple(edits), tuple(cautions))


def _enable(file: ParsedFile) -> tuple[Edit, ...]:
    if file.option("enable", "0").value == "1":
        return ()
    line, problem = file.skipped_options.get("enable", (None, None))
    # If Proxmox missed the section's header, the line under it may be wrong as well.
    value = (
        (Edit("replace", line, (*_comment(line), "enable: 1")),)
        if line and line.raw.split() != ["enable:", "1"]
        else ()
    )
    if any(each.kind in ("crlf", "bom") for each in file.problems):
        return (_resave(file.file), *value)
    if problem and problem.line.raw.startswith("["):
        return (*_respelled(problem.line), *value)
    return _set_option(file, "enable: 1")


def _rule_at(line: Line, firewall: VmFirewall) -> ParsedRule:
    rules = (rule for rules in (firewall.guest.rules, *firewall.cluster.groups.values()) for rule in rules)
    return next(rule for rule in rules if rule.line == line)


def _write_rule(rule: ParsedRule, action: str, **changes: str) -> str:
    words = [rule.kind.upper(), f"{rule.macro}({action})" if rule.macro else action]
    is_icmp = "icmp" in rule.parameters.get("proto", "")  # For anything but an ICMP type, 0 is the same as no value.
    parameters = {
        name: value for name, value in rule.parameters.items() if value != "0" or (is_icmp and name == "dport")
    }
    parameters |= changes
    for name in ("i", "source", "dest", "proto", "sport", "dport", "icmp-type"):
        words += ["-p" if name == "proto" else f"-{name}", parameters[name]] if name in parameters else []
    return " ".join(words)


def _rewrite(rule: ParsedRule, action: str, **changes: str) -> str:
    log = re.findall(r"-log \w+", rule.line.raw.partition("#")[0])[-1:]
    return " ".join([_write_rule(rule, action, **changes), *log, *_comment(rule.line)])


def _block_local(finding: AuditFinding, rule: ParsedRule, local: PacketSet) -> Iterator[Proposal]:
    family = finding.packet.family
    reached = _destinations(finding.traffic, family)
    if "dest" in rule.parameters and finding.is_whole_rule:
        caution = "If this is meant, keep the rule instead, and end it with `# exception`."
        yield Proposal((Edit("replace", rule.line, (_rewrite(rule, "DROP"),)),), (caution,))
    # Whole ranges are easier to read, and stay right when the rules above change.
    ranges = IntervalSet.from_pairs(
        each for each in _destinations(local, family) if reached & IntervalSet.from_pairs([each])
    )
    caution = "If the guest needs a local address, accept it above this line, in a rule that ends with `# exception`."
    for addresses in (reached, ranges) if "dest" in rule.parameters else (ranges,):
        if networks := _as_networks(addresses, family):
            yield Proposal((Edit("insert-above", rule.line, (_write_rule(rule, "DROP", dest=networks),)),), (caution,))


def _destinations(traffic: PacketSet, family: Family) -> IntervalSet:
    return IntervalSet.from_pairs(
        pair for each in traffic.patterns if each.family == family for pair in each.fields.dst
    )


def _as_networks(addresses: IntervalSet, family: Family) -> str:
    """Return the addresses as a list of networks for a rule, or "" if that would be too long."""
    ends = ((make_address(family, first), make_address(family, last)) for first, last in addresses)
    networks = list(
        islice((each for pair in ends for each in summarize_address_range(*pair)), _MAX_LISTED_NETWORKS + 1)
    )
    text = ",".join(map(str, networks))
    return text if len(networks) <= _MAX_LISTED_NETWORKS and len(text) <= _MAX_LIST_LENGTH else ""


def _narrow_inbound(finding: AuditFinding, rule: ParsedRule) -> Iterator[Proposal]:
    family = rule.family or 4
    changes, cautions, sources = {}, [], None
    if finding.is_open_to_all:
        changes["source"], sources = _PLACEHOLDERS[family], address_set([_PLACEHOLDERS[family]], family)
        cautions.append(f"Replace {_PLACEHOLDERS[family]} with the address or network that needs to connect.")
    kept = packets(family, src=sources)
    if not rule.macro and all(each.fields.dport == ALL_PORTS for each in finding.traffic.patterns[:1]):
        if "proto" not in rule.parameters:
            changes |= {"proto": "tcp", "dport": "22"}
            kept = packets(family, src=sources, protocol=TCP, dport=IntervalSet.from_values(22))
        elif finding.packet.protocol in (TCP, UDP):
            changes["dport"] = "22"
            kept = packets(family, src=sources, protocol=finding.packet.protocol, dport=IntervalSet.from_values(22))
        cautions += ["Replace 22 with the ports that are needed."] if "dport" in changes else []
    if changes:
        narrowed = _rewrite(rule, "ACCEPT", **changes)
        # The second proposal is for when a later rule, or the policy, would accept what this rule no longer does.
        for lines in ((narrowed,), (narrowed, _write_rule(rule, "DROP"))):
            yield Proposal((Edit("replace", rule.line, lines),), tuple(cautions), kept)


def _restore_link_filter(problem: Problem, firewall: VmFirewall) -> tuple[Edit, ...]:
    """Return the edits that bring back the ebtables chain, which an option or an alias in an ipfilter has removed."""
    if (line := problem.line).file == "cluster":
        return _set_option(firewall.cluster, "ebtables: 1")
    prefix, _, name = line.raw.partition("#")[0].strip().rpartition("/")
    if not (cidr := LookupScope(firewall.cluster, firewall.guest).alias(prefix or None, name)):
        return ()
    address = f"{make_address(cidr.family, cidr.address)}/{cidr.prefix}".rstrip("/")
    return (Edit("replace", line, (" ".join([address, *_comment(line)]),)),)


def _pin_address(firewall: NicFirewall, guest: ParsedFile) -> Iterator[Proposal]:
    nic, allowed = firewall.nic.name, firewall.ipfilter and ipset_members(firewall.ipfilter, 4)
    # The guest's address must be one that its ipfilter already allows.
    placeholder = example_ipv4_address(allowed) if allowed else _PLACEHOLDERS[4]
    cautions: tuple[str, ...] = (f"Replace {placeholder} with the guest's own address, which must not change.",)
    if not (ipfilter := guest.ipsets.get(f"ipfilter-{nic}")):
        edits = [Edit("append", guest.options_line, (f"[IPSET ipfilter-{nic}]", placeholder))]
    else:
        own = [
            entry
            for entry in ipfilter.entries
            if entry.valid and not entry.nomatch and entry.cidr and _is_narrow(entry.cidr.prefix, entry.cidr.family)
        ]
        kept = {entry.line for entry in own}
        edits = [Edit("delete", entry.line) for entry in ipfilter.entries if entry.line not in kept]
        if any(entry.cidr and entry.cidr.family == 4 for entry in own):
            cautions = ()
        else:
            edits.append(Edit("insert-below", ipfilter.line, (placeholder,)))
    # The iptables back end applies the set without this option, which cuts off any other NIC that has no set.
    if guest.option("ipfilter", "0").value != "1":
        yield Proposal((*_set_option(guest, "ipfilter: 1"), *edits), cautions)
    yield Proposal(tuple(edits), cautions)


def _is_narrow(prefix: str, family: Family) -> bool:
    return not prefix or BITS[family] - parse_digits(prefix) <= _MAX_HOST_BITS
