"""What an audit reports."""

from dataclasses import dataclass

from agentvm.policy.evaluator import Line, NicFirewall, Packet, Verdict, evaluate


@dataclass(frozen=True)
class Finding:
    kind: str
    nic: str
    line: Line
    message: str
    fix: str
    packet: Packet
    verdict: Verdict  # What Proxmox does with the packet.

    @classmethod
    def on(cls, firewall: NicFirewall, kind: str, line: Line, message: str, fix: str, packet: Packet) -> "Finding":
        return cls(kind, firewall.nic.name, line, message, fix, packet, evaluate(firewall, packet).verdict)

    def as_json(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "nic": self.nic,
            "file": self.line.file,
            "line": self.line.number,
            "text": self.line.text,
            "message": self.message,
            "fix": self.fix,
            "packet": self.packet.as_json(),
            "verdict": self.verdict,
        }


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    notes: tuple[Finding, ...]  # Worth knowing, and no reason to fail.
