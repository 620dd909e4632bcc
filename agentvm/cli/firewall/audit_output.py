"""The output of `firewall audit`, for a reader who knows Proxmox but not agentvm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentvm.cli.firewall.output import print_indented
from agentvm.policy.evaluator import Line
from agentvm.policy.proof import AuditFinding, AuditReport
from agentvm.policy.proof.descriptions import describe_packet
from agentvm.policy.proof.edits import Edit, Remedy

if TYPE_CHECKING:
    from agentvm.hosts.proxmox.audit import NodeAudit

ASSUMED_NIC = "the VM is assumed to have one NIC, with firewall=1. To check that, pass --net0 as `qm config` prints it"

_NODE_DIRECTORY = "/etc/pve/firewall"
_OUTCOMES = {"ACCEPT": "gets through", "DROP": "is dropped", "REJECT": "is rejected", "unknown": "may get through"}
_INSTRUCTIONS = {
    "replace": "replace {line} with:",
    "insert-above": "add above {line}:",
    "insert-below": "add below {line}:",
    "delete": "delete {line}",
    "append": "add at the end:",
    "resave": "save it as UTF-8, with LF line ends and no byte order mark",
}


@dataclass(frozen=True)
class FileNames:
    cluster: str
    guest: str
    has_line_numbers: bool = True  # A node's API gives rules, and not the lines on which they stand.

    def of(self, line: Line) -> str:
        return {"cluster": self.cluster, "guest": self.guest}.get(line.file, line.file)


def report_json(report: AuditReport, caveats: list[str]) -> dict[str, object]:
    findings, notes = ([each.as_json() for each in found] for found in (report.findings, report.notes))
    return {"findings": findings, "notes": notes, "caveats": caveats}


def node_json(audit: "NodeAudit") -> dict[str, object]:
    return {
        "node": audit.node,
        "faults": audit.faults,
        "caveats": audit.caveats,
        "vms": [{"id": vm.id, "name": vm.name, "unread": vm.unread} for vm in audit.vms],
        "findings": [{"vm": vm.id} | each.as_json() for vm in audit.vms for each in vm.report.findings],
        "notes": [{"vm": vm.id} | each.as_json() for vm in audit.vms for each in vm.report.notes],
    }


def print_files(report: AuditReport, names: FileNames, caveats: list[str]) -> None:
    _print_report(report, names)
    for caveat in caveats:
        print_indented(f"note: {caveat}")
    if any(finding.remedy for finding in report.findings):
        print(
            "Nothing was changed: each change was tried alone, on a copy. Edit from the last line up, then audit again."
        )
    _print_count(len(report.findings))


def print_node(audit: "NodeAudit") -> None:
    for vm in audit.vms:
        print_indented(f"== VM {vm.id} ({vm.name})" + (f": not audited: {vm.unread}" if vm.unread else ""))
        names = FileNames(f"{_NODE_DIRECTORY}/cluster.fw", f"{_NODE_DIRECTORY}/{vm.id}.fw", has_line_numbers=False)
        _print_report(vm.report, names)
    for line in (*(f"{audit.node}: {fault}" for fault in audit.faults), *(f"note: {each}" for each in audit.caveats)):
        print_indented(line)
    _print_count(len(audit.faults) + sum(len(vm.report.findings) for vm in audit.vms))


def _print_count(count: int) -> None:
    print(f"{count or 'No'} finding{'' if count == 1 else 's'}.")


def _print_report(report: AuditReport, names: FileNames) -> None:
    shown: dict[tuple[Edit, ...], AuditFinding] = {}
    names_nic = any(each.nic != "net0" for each in (*report.findings, *report.notes))
    for label, findings in (("", report.findings), ("note: ", report.notes)):
        for finding in findings:
            packet = describe_packet(finding.packet, with_source=finding.kind == "forged-source")
            example = f"example: {packet}{f' on {finding.nic}' * names_nic} {_OUTCOMES[finding.verdict]}"
            lines = [f"{label}{finding.message} [{finding.kind}]", _quote(finding.line, names), example]
            lines.append(f"fix: {finding.fix}")
            if remedy := finding.remedy:
                first = shown.setdefault(remedy.edits, finding)
                is_new = first is finding
                lines += _instructions(remedy, names) if is_new else [f"the change for [{first.kind}] above does this"]
                lines.append(_result(remedy))
            print_indented(*lines)
            print()


def _quote(line: Line, names: FileNames) -> str:
    has_number = names.has_line_numbers and line.file in ("cluster", "guest")
    if not line.raw:
        return f"in {names.of(line)}, which has no [OPTIONS] section that Proxmox can read"
    return f"{names.of(line)}{f':{line.number}' * has_number}: {line.text[:200]}".rstrip()


def _instructions(remedy: Remedy, names: FileNames) -> Iterator[str]:
    for edit in remedy.edits:
        line = edit.line
        if line.file in ("cluster", "guest"):
            place = f"line {line.number}" if names.has_line_numbers else f"`{line.text[:200]}`"
            yield f"in {names.of(line)}, {_INSTRUCTIONS[edit.action].format(line=place)}"
        else:
            yield f"in the VM's configuration, set {line.file} to:"
        yield from (f"    {text}" for text in edit.new_text)
    yield from (f"caution: {each}" for each in remedy.cautions)


def _result(remedy: Remedy) -> str:
    verdict, line, reason = remedy.decision
    if verdict in ("DROP", "REJECT"):
        return f"checked: the example {_OUTCOMES[verdict].replace('is', 'is then', 1)}"
    # This cause is gone, but a rule or an option lets the same packet through.
    cause = f"`{line.text[:200]}` accepts it" if line and "ACCEPT" in line.raw else reason
    return f"checked: this finding is then gone, but the example still {_OUTCOMES[verdict]}: {cause}"
