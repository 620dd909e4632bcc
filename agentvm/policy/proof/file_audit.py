"""The audit of a VM's hand-written firewall: unsafe traffic, and lines that do not do what they appear to."""

import re
from collections.abc import Collection, Iterator, Mapping
from ipaddress import ip_network

from agentvm.policy.evaluator import FILTERED_NIC, FwText, Line, Problem, VmFirewall
from agentvm.policy.evaluator.addresses import make_address
from agentvm.policy.evaluator.config import LookupScope, ParsedRule
from agentvm.policy.evaluator.lines import ProblemKind, as_latin1
from agentvm.policy.evaluator.rule_parser import SET_REFERENCE
from agentvm.policy.evaluator.tables import FAMILIES, TCP, UDP, Direction
from agentvm.policy.proof.accepted import all_packets
from agentvm.policy.proof.descriptions import example_packet
from agentvm.policy.proof.edits import FirewallFiles
from agentvm.policy.proof.intervals import IntervalSet, NetworkLike, address_set
from agentvm.policy.proof.nic_audit import AuditFinding, AuditReport, NicAudit
from agentvm.policy.proof.packet_sets import ALL_PORTS, PacketSet, packets, union
from agentvm.policy.proof.remedies import Evaluation, with_remedies

# Nearly every firewall has these, from Proxmox's defaults. What the user's own lines do wrong matters more.
_LISTED_LAST = ("dhcp", "ndp", "forged-source", "forged-arp", "forged-mac", "tagged-frames")
_MAX_PROBLEMS = 200
_MAX_SCANNED_LINE_LENGTH = 2000


def audit(
    cluster: FwText, guest: FwText, nics: Mapping[str, str] | None = None, *, local: Collection[NetworkLike] = ()
) -> AuditReport:
    """Audit one VM, given cluster.fw, the VM's .fw text (empty if it has none) and its NIC settings.

    `nics` defaults to a net0 with `firewall=1`. `local` lists public addresses to treat as local.
    """
    cluster, guest = (as_latin1(text).encode("latin-1") for text in (cluster, guest))
    evaluation = Evaluation(FirewallFiles(cluster, guest, {"net0": FILTERED_NIC} if nics is None else nics), local)
    firewall, audits = evaluation.firewall, evaluation.audits
    problems = [*firewall.problems, *_misleading_rules(firewall)]
    problems.sort(key=lambda problem: (problem.kind != "halts-update", problem.kind == "idle-accept"))

    found: list[AuditFinding] = []
    for name in list(audits)[:1]:  # These problems belong to the files, not to a NIC, so report them only once.
        found += [_finding_with_example(each, firewall, audits[name]) for each in problems[:_MAX_PROBLEMS]]
    found += evaluation.findings

    distinct: dict[object, AuditFinding] = {}
    for finding in found:
        distinct.setdefault((finding.kind, finding.nic, finding.line, finding.message), finding)
    ordered = sorted(
        distinct.values(), key=lambda f: (f.kind != "unfiltered", f.kind in _LISTED_LAST, f.line.file, f.line.number)
    )
    ordered = with_remedies(ordered, evaluation)

    notes = {"exception", "inbound-service", "idle-accept"}
    # Proxmox's API cannot block VLAN-tagged frames (only a hand edit can), so they alone do not fail the audit.
    if all(finding.kind in (*notes, "tagged-frames") for finding in ordered):
        notes.add("tagged-frames")
    return AuditReport(tuple(f for f in ordered if f.kind not in notes), tuple(f for f in ordered if f.kind in notes))


def _finding_with_example(problem: Problem, firewall: VmFirewall, nic_audit: NicAudit) -> AuditFinding:
    """Turn a problem into a finding with an example packet, such as one that the line should have stopped."""
    direction, intended = _guess_intended_packets(problem.line, firewall)
    accepted = all_packets(nic_audit.accepted_traffic[direction])
    leaking = intended & accepted
    sendable = intended & nic_audit.sendable if direction == "out" else intended
    if "ACCEPT" in problem.line.raw.upper() and problem.kind not in ("misread-line", "hidden-set"):
        choices = [sendable - accepted, sendable, intended]
    else:
        choices = [leaking & nic_audit.local, leaking, sendable, intended]
    packet = example_packet(next(filter(None, choices)), direction)
    assert packet, "a guess is never empty"
    return nic_audit.finding(problem.kind, problem.line, problem.cause, problem.fix, packet)


def _misleading_rules(firewall: VmFirewall) -> Iterator[Problem]:
    """Yield a problem for each rule that Proxmox loads but that may not do what it says."""
    cluster, guest = firewall.cluster, firewall.guest
    for rule in guest.rules:
        yield from _misleading_set_references(rule, LookupScope(cluster, guest))
    for name in dict.fromkeys(rule.action for rule in guest.rules if rule.kind == "group"):
        for rule in cluster.groups.get(name, ()):
            yield from _misleading_set_references(rule, LookupScope(cluster, None))


def _misleading_set_references(rule: ParsedRule, scope: LookupScope) -> Iterator[Problem]:
    for side in ("source", "dest"):
        if not (reference := SET_REFERENCE.fullmatch(rule.parameters.get(side, ""))):
            continue
        prefix, name = reference.groups()
        defining_files = [file for file in scope.files(prefix) if name in file.ipsets]
        if len(defining_files) > 1:
            cause = f"+{name} is the guest's own set, which hides the datacenter's"
            yield Problem("hidden-set", rule.line, cause, f"write +guest/{name} or +dc/{name}")
        if not defining_files or name == "management":
            continue
        if not any(entry.valid and not entry.nomatch for entry in defining_files[0].ipsets[name].entries):
            # An ACCEPT that matches nothing is safe. A DROP or REJECT that matches nothing lets more traffic through.
            kind: ProblemKind = "idle-accept" if rule.action == "ACCEPT" else "empty-set"
            cause = f"the set {name} has no member, so the rule matches nothing"
            yield Problem(kind, rule.line, cause, "fill the set, or remove the rule")


def _guess_intended_packets(line: Line, firewall: VmFirewall) -> tuple[Direction, PacketSet]:
    """Guess which packets a faulty line was meant to match. The guess affects only the report's example packet."""
    words = line.raw[:_MAX_SCANNED_LINE_LENGTH].partition("#")[0].lower().replace(",", " ").split()
    direction: Direction = "in" if words[:1] in (["in"], ["policy_in:"]) else "out"
    networks = [network for word in words for network in _networks_named_by(word, firewall)]
    protocol = next((number for name, number in (("udp", UDP), ("tcp", TCP)) if name in words), None)
    listed = words[words.index("-dport") + 1 :] if "-dport" in words else []
    ports = [int(port[0]) for word in listed if (port := re.match(r"[0-9]{1,5}(?![0-9.])", word))]
    dport = IntervalSet.from_values(*ports) & IntervalSet.from_pairs([(1, 65535)]) or ALL_PORTS
    if dport != ALL_PORTS:
        protocol = protocol or TCP

    patterns = []
    for family in FAMILIES:
        peers = address_set(networks, family) if networks else None
        src, dst = (peers, None) if direction == "in" else (None, peers)
        patterns.append(packets(family, src=src, dst=dst, protocol=protocol, dport=dport))
    return direction, union(patterns)


def _networks_named_by(word: str, firewall: VmFirewall) -> list[NetworkLike]:
    name = word.lstrip("+").rpartition("/")[2]
    for config in (firewall.guest, firewall.cluster):
        if name in config.aliases or name in config.ipsets:
            entries = config.ipsets[name].entries[:20] if name in config.ipsets else []
            cidrs = [config.aliases.get(name), *(entry.cidr for entry in entries if not entry.nomatch)]
            texts = [f"{make_address(c.family, c.address)}/{c.prefix}".rstrip("/") for c in cidrs if c]
            return [network for text in texts for network in _parse_network(text)]
    return _parse_network(word.lstrip("!").partition("-")[0])


def _parse_network(text: str) -> list[NetworkLike]:
    try:
        return [ip_network(text, strict=False)]
    except ValueError:
        return _parse_network(text.partition("/")[0]) if "/" in text else []
