"""Whether a node can take a stack. It only reads, and what the stack itself made is never in its way."""

from collections.abc import Callable, Iterable

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.doctor import access, capacity, firewall, network, token
from agentvm.hosts.proxmox.doctor.case import Case
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.survey import Survey
from agentvm.spec import ProxmoxHostSpec, Stack

Check = Callable[[Case], Iterable[Finding]]

# Past a problem with one of these, the other checks would only fail for the same reason.
_GATES: tuple[Check, ...] = (access.connection, access.node, access.version)
_CHECKS: tuple[Check, ...] = (
    token.token,
    token.tagging,
    access.plugin_trust,
    access.quorum,
    capacity.ids,
    capacity.storage,
    capacity.snapshots,
    capacity.processor,
    capacity.memory,
    capacity.disk,
    network.bridge,
    network.links,
    network.addresses,
    network.workstation,
    firewall.datacenter,
    firewall.backend,
    firewall.limits,
)


def diagnose(api: Api, stack: Stack, owner: str) -> list[Finding]:
    """Raises UnreachableError where the node does not answer, since then nothing is known."""
    assert isinstance(stack.host, ProxmoxHostSpec)
    case = Case(stack, stack.host, Survey(api, stack.host.node, owner), Node(api, stack.host, owner))
    findings: list[Finding] = []
    for gate in _GATES:
        findings += _run(gate, case)
        if any(finding.result == "problem" for finding in findings):
            return findings
    findings += _run(access.privileges, case)
    if case.is_blind:
        return findings
    return findings + [finding for check in _CHECKS for finding in _run(check, case)]


def _run(check: Check, case: Case) -> list[Finding]:
    try:
        return list(check(case))
    except (ApiError, InputError) as error:
        return [Finding(check.__name__, "problem", error.cause, error.fix)]
