"""What Proxmox makes of a .fw file, faults included: pve-firewall 6.0.4, with its iptables back end."""

from agentvm.policy.evaluator.firewall import ENABLED_CLUSTER, Firewall, NicFirewall, compile_firewall
from agentvm.policy.evaluator.nic import FILTERED_NIC
from agentvm.policy.evaluator.packet import Packet, read_packet
from agentvm.policy.evaluator.source import Flaw, Line, Text
from agentvm.policy.evaluator.verdict import Decision, Verdict, evaluate

__all__ = [
    "ENABLED_CLUSTER",
    "FILTERED_NIC",
    "Decision",
    "Firewall",
    "Flaw",
    "Line",
    "NicFirewall",
    "Packet",
    "Text",
    "Verdict",
    "compile_firewall",
    "evaluate",
    "read_packet",
]
