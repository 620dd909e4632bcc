"""What Proxmox makes of a .fw file, faults included: pve-firewall 6.0.4, with its iptables back end."""

from agentvm.policy.compiler.evaluator import Decision, Verdict, evaluate
from agentvm.policy.compiler.firewall import ENABLED_CLUSTER, Firewall, NicFirewall, compile_firewall
from agentvm.policy.compiler.nic import FILTERED_NIC
from agentvm.policy.compiler.packet import Packet, read_packet
from agentvm.policy.compiler.source import Flaw, Line, Text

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
