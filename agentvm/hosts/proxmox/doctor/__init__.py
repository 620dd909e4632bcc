"""`agentvm doctor` for Proxmox: check whether a node can run a stack. The checks only read."""

from collections.abc import Callable, Iterable

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.doctor import access, capacity, firewall, network, token
from agentvm.hosts.proxmox.doctor.context import Context
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.survey import Survey
from agentvm.spec import ProxmoxHostSpec, Stack

Check = Callable[[Context], Iterable[Finding]]

# If one of these finds a problem, the remaining checks would only fail for the same reason.
_PREREQUISITES: tuple[Check, ...] = (access.check_connection, access.check_node, access.check_version)
_CHECKS: tuple[Check, ...] = (
    token.check_token,
    token.check_tagging,
    access.check_plugin_trust,
    access.check_quorum,
    capacity.check_ids,
    capacity.check_storage,
    capacity.check_snapshots,
    capacity.check_processor,
    capacity.check_memory,
    capacity.check_disk,
    capacity.check_old_templates,
    network.check_bridge,
    network.check_links,
    network.check_addresses,
    network.check_workstation,
    firewall.check_datacenter,
    firewall.check_backend,
    firewall.check_limits,
)


def diagnose(api: Api, stack: Stack, owner: str) -> list[Finding]:
    """Run the checks. Raise UnreachableError if the node does not answer, since then nothing is known."""
    assert isinstance(stack.host, ProxmoxHostSpec)
    context = Context(api, stack, stack.host, Survey(api, stack.host.node, owner), Node(api, stack.host, owner))
    findings: list[Finding] = []
    for check in _PREREQUISITES:
        findings += _run(check, context)
        if any(finding.result == "problem" for finding in findings):
            return findings
    findings += _run(access.check_privileges, context)
    if context.may_have_hidden_objects:
        return findings
    return findings + [finding for check in _CHECKS for finding in _run(check, context)]


def _run(check: Check, context: Context) -> list[Finding]:
    try:
        return list(check(context))
    except (ApiError, InputError) as error:
        return [Finding(check.__name__.removeprefix("check_"), "problem", error.cause, error.fix)]
