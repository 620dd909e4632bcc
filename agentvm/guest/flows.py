"""Whether a change of firewall takes a restart, to end the connections that it no longer allows."""

import netaddr

from agentvm.guest import boot
from agentvm.hosts import Host
from agentvm.policy import fw
from agentvm.policy.callers import callers, differ_in_callers_only
from agentvm.project.layout import StackFiles, load_stack
from agentvm.spec import Machine

UNCONFIRMED = "nothing shows that the node has applied its rules"

_NEW_CALLERS = "`agentvm workstation` has changed who may call"


def drift(stack: StackFiles, host: Host, machine: Machine, recorded: str) -> str | None:
    """How the host's firewall differs from the .fw text in Pulumi's state."""
    found = host.read_firewall(machine)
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
    return host.read_firewall(machine).text if drift(stack, host, machine, recorded) == _NEW_CALLERS else recorded


def need_restart(host: Host, recorded: str, drifted: str | None, new: str) -> bool:
    if drifted == _NEW_CALLERS:
        return not differ_in_callers_only(recorded, new) and host.flows_outlive(recorded, new)
    return host.flows_outlive(recorded if drifted in (None, UNCONFIRMED) else None, new)
