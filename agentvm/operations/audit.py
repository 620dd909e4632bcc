"""Auditing the firewalls of every VM on a Proxmox node."""

import os
from pathlib import Path

from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import InputError
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.audit import NodeAudit, audit_node
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.hosts.proxmox.trust import ca, destinations
from agentvm.operations import prompts
from agentvm.policy.proof.intervals import NetworkLike
from agentvm.policy.ranges import local_ranges
from agentvm.project import Project
from agentvm.spec import ProxmoxHostSpec, values


def audit_live(
    stack_name: str | None, endpoint: str | None, node: str | None, ca_file: Path | None, local: list[NetworkLike]
) -> NodeAudit:
    """Audit the node at the endpoint if one is given, and otherwise the stack's node."""
    if endpoint:
        if not (token := os.environ.get(TOKEN_VARIABLE)):
            raise InputError("there is no API token for Proxmox", f"set {TOKEN_VARIABLE}; PVEAuditor on / is enough")
        if ca_file and not ca_file.is_file():
            raise InputError(f"--ca-file: {ca_file} is not a file", "give a copy of /etc/pve/pve-root-ca.pem")
        endpoint = str(prompts.parse_value("--endpoint", values.Endpoint, endpoint))
        destinations.require_cluster(token, endpoint, ca.read(ca_file) if ca_file else None)
        return audit_node(Api(endpoint, token, ca_file), node, local)

    fix = "pass --endpoint https://ADDRESS:8006, or --cluster FILE and --guest FILE"
    if ca_file:
        raise InputError("--ca-file goes with --endpoint", fix)
    try:
        Project.locate()
    except InputError:
        raise InputError("there is nothing to audit: no files, no endpoint and no project", fix) from None
    files = Project.find().stack(stack_name)
    stack = files.load()
    if not isinstance(stack.host, ProxmoxHostSpec):
        raise InputError(f"the stack {files.name!r} is not on Proxmox", fix)
    return audit_node(ProxmoxHost(files, stack.host).api, node or stack.host.node, [*local, *local_ranges(stack)])
