"""A model of how Proxmox evaluates .fw files: pve-firewall 6.0.4 with its iptables back end, including its bugs.

The model follows the same three stages as Proxmox. `parser` reads cluster.fw and a guest's .fw file, and skips the
lines that Proxmox skips. `compiler` turns the parsed files into the rule chains of each NIC. `decision` takes one
packet through those chains and returns ACCEPT, DROP or REJECT, with the line that decided.

A bad line never raises an error, because Proxmox carries on without it. It is recorded as a `Problem` instead.

The model assumes the node's default options, with `ebtables` on. `[RULES]` in cluster.fw do not apply to guests, but
its `blacklist` set does. Proxmox drops a rejected packet to a subnet's broadcast address, but the files do not give
that address, so the model says REJECT. A ping that the local host rejects is dropped on Proxmox.
"""

from agentvm.policy.evaluator.compiler import ENABLED_CLUSTER, NicFirewall, VmFirewall, compile_firewall
from agentvm.policy.evaluator.decision import Decision, Verdict, evaluate
from agentvm.policy.evaluator.lines import FwText, Line, Problem
from agentvm.policy.evaluator.nic import FILTERED_NIC
from agentvm.policy.evaluator.packet import Packet, read_packet

__all__ = [
    "ENABLED_CLUSTER",
    "FILTERED_NIC",
    "Decision",
    "FwText",
    "Line",
    "NicFirewall",
    "Packet",
    "Problem",
    "Verdict",
    "VmFirewall",
    "compile_firewall",
    "evaluate",
    "read_packet",
]
