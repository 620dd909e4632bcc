"""What a firewall lets through, decided for every packet by set arithmetic: the proof, and the audit."""

from agentvm.policy.proof.auditor import audit
from agentvm.policy.proof.boxes import PacketSet, packets, union
from agentvm.policy.proof.findings import Finding, Report
from agentvm.policy.proof.networks import spans_of
from agentvm.policy.proof.passages import Passage, passages, reach
from agentvm.policy.proof.promises import Breach, Claim, Service, Violation, prove
from agentvm.policy.proof.spans import Spans
from agentvm.policy.proof.stack import breaches, firewall_breaches, require_proof
from agentvm.policy.proof.words import describe, witness

__all__ = [
    "Breach",
    "Claim",
    "Finding",
    "PacketSet",
    "Passage",
    "Report",
    "Service",
    "Spans",
    "Violation",
    "audit",
    "breaches",
    "describe",
    "firewall_breaches",
    "packets",
    "passages",
    "prove",
    "reach",
    "require_proof",
    "spans_of",
    "union",
    "witness",
]
