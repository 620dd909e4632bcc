"""Checking a suggested edit: apply it to a copy of the files, and evaluate the firewall again."""

from collections.abc import Collection
from dataclasses import replace

from agentvm.policy.evaluator import evaluate
from agentvm.policy.evaluator.lines import WHITESPACE
from agentvm.policy.evaluator.tables import DIRECTIONS, Direction
from agentvm.policy.proof.accepted import all_packets
from agentvm.policy.proof.edits import Edit, FirewallFiles, Remedy
from agentvm.policy.proof.intervals import NetworkLike
from agentvm.policy.proof.nic_audit import AuditFinding, NicAudit
from agentvm.policy.proof.packet_sets import PacketSet
from agentvm.policy.proof.proposals import Proposal, proposals

# Each trial evaluates the whole firewall, so a larger one gets fewer trials. See `Evaluation.cost`.
MAX_TOTAL_COST = 100_000
MAX_TRIALS = 60

_FAULTS_OF_A_LINE = ("skipped-line", "trailing-comment", "misread-line", "halts-update")
_SHARED_FILE_CAUTION = "This file is shared, so the change applies to other guests too."


class Evaluation:
    """A VM's compiled firewall, with the audit of each of its NICs."""

    def __init__(self, files: FirewallFiles, local: Collection[NetworkLike]) -> None:
        self.files, self.local, self.firewall = files, local, files.compile()
        self.audits = {name: NicAudit(nic, local) for name, nic in self.firewall.nics.items()}
        self.findings = [finding for audit in self.audits.values() for finding in audit.findings()]

    def accepted(self, nic: str, direction: Direction) -> PacketSet:
        return all_packets(self.audits[nic].accepted_traffic[direction])

    @property
    def cost(self) -> int:
        """Estimate the work of one trial: it parses both files, and compares each accepted pattern with the others."""
        patterns = sum(
            len(self.accepted(nic, direction).patterns) ** 2 for nic in self.audits for direction in DIRECTIONS
        )
        chains = (each for nic in self.firewall.nics.values() for each in nic.chains.values() if isinstance(each, dict))
        rules = sum(len(chain) ** 2 for each in chains for chain in each.values())
        return 1 + len(self.files.cluster + self.files.guest) // 16 + (patterns + rules) // 10


def with_remedies(findings: list[AuditFinding], before: Evaluation) -> list[AuditFinding]:
    """Give each finding the first proposal that passes its trial, if any does."""
    trials: dict[tuple[Edit, ...], Evaluation | None] = {}
    allowed = min(MAX_TRIALS, MAX_TOTAL_COST // before.cost)

    def find_remedy(finding: AuditFinding) -> Remedy | None:
        for proposal in proposals(finding, before.firewall, before.audits[finding.nic].local):
            if proposal.edits and proposal.edits not in trials and len(trials) < allowed:
                trials[proposal.edits] = _try_edits(proposal.edits, before)
            if (after := trials.get(proposal.edits)) and _is_ended(finding, proposal, after):
                is_shared = finding.kind != "unfiltered" and any(e.line.file == "cluster" for e in proposal.edits)
                cautions = (*proposal.cautions, *[_SHARED_FILE_CAUTION] * is_shared)
                return Remedy(proposal.edits, cautions, evaluate(after.firewall.nics[finding.nic], finding.packet))
        return None

    return [replace(finding, remedy=find_remedy(finding)) for finding in findings]


def _try_edits(edits: tuple[Edit, ...], before: Evaluation) -> Evaluation | None:
    """Return the edited firewall, or None if a new line is faulty, something opens, or a NIC is cut off."""
    after = Evaluation(before.files.edited(edits), before.local)
    written = {(edit.line.file, raw.strip(WHITESPACE)) for edit in edits for raw in edit.new}
    faulted = {(problem.line.file, problem.line.raw.strip(WHITESPACE)) for problem in after.firewall.problems}
    if written & faulted:
        return None
    was_filtered = not any(finding.kind == "unfiltered" for finding in before.findings)
    if was_filtered and _cut_off_nics(after) - _cut_off_nics(before):
        return None
    opens = (after.accepted(nic, way) - before.accepted(nic, way) for nic in before.audits for way in DIRECTIONS)
    return None if any(opens) else after


def _cut_off_nics(evaluation: Evaluation) -> set[str]:
    return {finding.nic for finding in evaluation.findings if finding.kind == "no-address"}


def _is_ended(finding: AuditFinding, proposal: Proposal, after: Evaluation) -> bool:
    if finding.kind in _FAULTS_OF_A_LINE:
        return True  # The line was replaced, and the trial found no fault in the new ones.
    if finding.kind in ("crlf", "bom"):
        return not any(
            each.kind == finding.kind and each.line.file == finding.line.file for each in after.firewall.problems
        )
    if after.firewall.nics[finding.nic].load_failure:
        return False
    if finding.traffic:
        return not (finding.traffic - proposal.kept) & after.accepted(finding.nic, finding.packet.direction)
    return not any(each.kind in (finding.kind, "unfiltered") and each.nic == finding.nic for each in after.findings)
