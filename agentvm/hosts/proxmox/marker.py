"""The marker: the rules and the set that let one number out of a trusted VM's second NIC.

Proxmox loads its sets, iptables, ip6tables and ebtables one after another, and gives up at the first that fails. So the
number is in all of them: as a port in a rule, and as an address in the set from which the filter on ARP is made.
"""

import secrets
from dataclasses import replace

from agentvm.hosts.proxmox import hardware
from agentvm.hosts.proxmox.firewall import rule_fields
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.witness import CONTROL, NUMBERS, SENDER_IPV6, marked_address, sender_mac
from agentvm.policy import Ruleset, spell
from agentvm.policy.model import SET_PREFIX
from agentvm.spec import Machine

NIC = "net1"

_SENDERS = f"ipfilter-{NIC}"
_COMMENT = "exception: the marker"


def stored(vm: NodeVm) -> int | None:
    first = next(iter(vm.firewall.rules()), {})
    number = str(first.get("dport"))
    return int(number) if first.get("comment") == _COMMENT and number.isdigit() else None


def write(vm: NodeVm, machine: Machine, ruleset: Ruleset) -> None:
    """The rule goes before the address. Whoever then finds a number new knows that both were written since."""
    firewall, last = vm.firewall, stored(vm)
    # Counting on, unlike drawing again, cannot hit the number that a halted firewall still lets through.
    number = last + 1 if last and last + 1 in NUMBERS else secrets.choice(NUMBERS)
    if NIC not in vm.config():
        vm.configure(**{NIC: str(replace(hardware.nics(machine)["net0"], mac=sender_mac(machine)))})
    if not firewall.is_closed():
        firewall.close()
    senders = [str(machine.address), str(SENDER_IPV6)]
    if last and firewall.has_rules(_rules(last, ruleset)):
        firewall.change_rule(0, dport=number)
    else:
        for name, entries in ruleset.ipsets.items():
            firewall.fill_ipset(name, map(spell, entries))
        firewall.fill_ipset(_SENDERS, senders)
        firewall.replace_rules(_rules(number, ruleset))
    firewall.fill_ipset(_SENDERS, [*senders, str(marked_address(number))])


def _rules(number: int, ruleset: Ruleset) -> list[dict[str, str]]:
    """The set has an address of each family, so its rules are in iptables and ip6tables alike."""
    marked = {"proto": "udp", "dest": SET_PREFIX + _SENDERS, "dport": str(number), "comment": _COMMENT}
    numbers = f"{CONTROL},{NUMBERS[0]}:{NUMBERS[-1]}"
    heard = {"proto": "udp", "source": SET_PREFIX + _SENDERS, "dport": numbers, "comment": "what got past the marker"}
    return [
        {"type": "out", "action": "ACCEPT", "iface": NIC, **marked},
        # A REJECT would have the node answer the control.
        {"type": "out", "action": "DROP", "iface": NIC, "comment": "all but the marker"},
        {"type": "in", "action": "ACCEPT", "iface": "net0", **heard},
        *map(rule_fields, ruleset.rules),
    ]
