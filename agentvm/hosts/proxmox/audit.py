"""The audit of every VM on a node, whoever made it. It only ever reads."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from agentvm.errors import InputError, UnreachableError
from agentvm.hosts.proxmox import fw_export, hardware, tags
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.proxmox.node import Node, online_node
from agentvm.policy import proof
from agentvm.policy.proof.networks import Network
from agentvm.spec import ProxmoxHostSpec


@dataclass(frozen=True)
class VmAudit:
    id: int
    name: str
    report: proof.Report
    unread: str | None = None  # Why nothing is known of it.


@dataclass(frozen=True)
class NodeAudit:
    node: str
    faults: list[str]  # What keeps every VM's rules from being applied.
    caveats: list[str]
    vms: list[VmAudit]


def audit_node(api: Api, name: str | None, local: Collection[Network]) -> NodeAudit:
    """Without a name, the node that answers at the endpoint. The node's own networks count as local."""
    node = Node(api, ProxmoxHostSpec(endpoint=api.endpoint, node=online_node(api, name)), tags.NOBODY)
    # A template cannot run.
    listed = sorted((vm for vm in api.get(f"{node.path}/qemu") if not vm.get("template")), key=lambda vm: vm["vmid"])
    if not listed:
        raise UnreachableError(
            f"the token sees no VM on {node.spec.node}", "if there are some, grant it PVEAuditor on /"
        )
    cluster, local = fw_export.cluster_fw(api), [*local, *node.networks()]

    caveats = [f"container {entry['vmid']} is not audited" for entry in api.get(f"{node.path}/lxc")]
    if (datacenter := Datacenter(api, node.spec)).uses_nftables():
        caveats.append("the node uses the nftables back end, and these are the verdicts of the iptables one")
    vms = [_audit_vm(node, entry, cluster, local) for entry in listed]
    return NodeAudit(node.spec.node, datacenter.faults(), caveats, vms)


def _audit_vm(node: Node, entry: Mapping[str, Any], cluster: str, local: Collection[Network]) -> VmAudit:
    vm, name = node.vm(int(entry["vmid"])), str(entry.get("name", "unnamed"))
    try:
        guest = fw_export.guest_fw(node.api, vm.path)
        now, pending = (_exposed_nics(node, vm.config(current=current)) for current in (True, False))
        versions = [now] if now == pending else [now, pending]
        reports = [proof.audit(cluster, guest, nics, local=local) for nics in versions]
    except (ApiError, InputError) as error:
        return VmAudit(vm.id, name, proof.Report((), ()), error.cause)
    findings = dict.fromkeys(finding for report in reports for finding in report.findings)
    notes = dict.fromkeys(note for report in reports for note in report.notes)
    return VmAudit(vm.id, name, proof.Report(tuple(findings), tuple(notes)))


def _exposed_nics(node: Node, config: Mapping[str, Any]) -> dict[str, str]:
    """All but a gateway's links to its guests. It filters those itself, and their bridge leads nowhere else."""
    nics, own = fw_export.nics(config), tags.tags_of(config)
    if tags.GATEWAY not in own:
        return nics
    owners = [tag.removeprefix(tags.owner_tag("")) for tag in own if tag.startswith(tags.owner_tag(""))]
    stacks = [Bridges(Node(node.api, node.spec, owner)) for owner in owners]
    sealed = {name for bridges in stacks for name in bridges.own() if not bridges.faults(name)}
    return {key: nic for key, nic in nics.items() if hardware.properties(nic).get("bridge") not in sealed}
