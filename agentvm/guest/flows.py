"""Whether a change of firewall takes a restart, to end the connections that it no longer allows."""

import re
from collections import defaultdict

import netaddr

from agentvm.guest import boot
from agentvm.hosts import Host
from agentvm.policy import FORGES, fw
from agentvm.policy.callers import callers, differ_in_callers_only
from agentvm.project.layout import StackFiles, load_stack
from agentvm.spec import Machine

UNCONFIRMED = "nothing shows that the node has applied its rules"

_NEW_CALLERS = "`agentvm workstation` has changed who may call"
# All other ways out name a set. One that names an address leads to the gateway's proxy, or is taken by it.
_RELAYED = re.compile(r"^OUT ACCEPT -dest \d")


def drift(stack: StackFiles, host: Host, machine: Machine, recorded: str) -> str | None:
    """How the host's firewall differs from the .fw text in Pulumi's state."""
    found = host.vm(machine).read_firewall()
    if not (faults := [*found.faults, *found.sizes, *fw.differences(recorded, found.text)]):
        return None
    if not (found.faults or found.sizes) and differ_in_callers_only(recorded, found.text):
        # A caller that the stack file does not declare was let in by hand.
        declared = netaddr.IPSet(map(str, load_stack(stack.file).network.workstations))
        if callers(found.text) <= declared:
            return _NEW_CALLERS
    return boot.summary(faults)


def with_todays_callers(stack: StackFiles, host: Host, machine: Machine, recorded: str) -> str:
    """Return the .fw text in Pulumi's state, as `agentvm workstation` may have changed it since."""
    return host.vm(machine).read_firewall().text if drift(stack, host, machine, recorded) == _NEW_CALLERS else recorded


def need_restart(host: Host, recorded: str, drifted: str | None, new: str) -> bool:
    """Return whether the host would keep a connection open that the new rules forbid."""
    if not host.keeps_open_connections:
        return False
    if drifted not in (None, UNCONFIRMED, _NEW_CALLERS):
        return True  # Nobody knows what the rules that were in force let through.
    return not (drifted == _NEW_CALLERS and differ_in_callers_only(recorded, new)) and withdraws(recorded, new)


def withdraws(old: str, new: str) -> bool:
    """Whether the new .fw text takes away a rule or an address.

    A forge's ranges do not count. They change often, and a flow to one that was a forge's yesterday is not
    worth an agent's running work. Nor does a way through the gateway's proxy, which ends those flows itself.
    """
    was, now = _allowances(old), _allowances(new)
    sets = [header for header in was if header.startswith("[IPSET") and header != f"[IPSET {FORGES}]"]
    lost_addresses = any(netaddr.IPSet(was[header]) - netaddr.IPSet(now[header]) for header in sets)
    return lost_addresses or not was["[RULES]"] <= now["[RULES]"]


def _allowances(text: str) -> defaultdict[str, set[str]]:
    """By section, less the comments and what the gateway relays."""
    kept = {
        header: {line.partition(" #")[0] for line in lines if not _RELAYED.search(line)}
        for header, lines in fw.sections(text).items()
    }
    return defaultdict(set, kept)
