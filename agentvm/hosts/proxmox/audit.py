"""`firewall audit` on a live node: check the firewall of every VM, whoever made it, and change nothing."""

from collections.abc import Collection
from dataclasses import dataclass

from agentvm.errors import InputError, UnreachableError
from agentvm.hosts.proxmox import fw_export, hardware, tags
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.proxmox.node import Node, online_node
from agentvm.policy import proof
from agentvm.policy.proof.intervals import NetworkLike
from agentvm.spec import ProxmoxHostSpec


@dataclass(frozen=True)
class VmAudit:
    id: int
    name: str
    report: proof.AuditReport
    unread: str | None = None  # The error, if the VM's firewall could not be read.


@dataclass(frozen=True)
class NodeAudit:
    node: str
    faults: list[str]  # Problems that keep the node from applying any VM's rules.
    caveats: list[str]
    vms: list[VmAudit]


def audit_node(api: Api, name: str | None, local: Collection[NetworkLike]) -> NodeAudit:
    """Audit the node `name` (default: the endpoint's). Treat `local` and the node's own networks as local networks."""
    node = Node(api, ProxmoxHostSpec(endpoint=api.endpoint, node=online_node(api, name)), tags.NOBODY)
    listed = sorted((vm for vm in api.get(f"{node.path}/qemu") if not vm.get("template")), key=lambda vm: vm["vmid"])
    if not listed:
        raise UnreachableError(
            f"the token sees no VM on {node.spec.node}", "if there are some, grant it PVEAuditor on /"
        )
    cluster, local = fw_export.cluster_fw(api), [*local, *node.networks()]

    caveats = [f"container {entry['vmid']} is not audited" for entry in api.get(f"{node.path}/lxc")]
    status = Datacenter(api, node.spec).status()
    if status.uses_nftables:
        caveats.append("the node uses the nftables back end, and these results are for the iptables one")
    vms = [_audit_vm(node, entry, cluster, local) for entry in listed]
    return NodeAudit(node.spec.node, status.faults, caveats, vms)


def _audit_vm(node: Node, entry: Entry, cluster: str, local: Collection[NetworkLike]) -> VmAudit:
    vm, name = node.vm(int(entry["vmid"])), str(entry.get("name", "unnamed"))
    try:
        guest = fw_export.guest_fw(node.api, vm.path)
        now, pending = (_nics_to_audit(node, vm.config(current=current)) for current in (True, False))
        versions = [now] if now == pending else [now, pending]
        reports = [proof.audit(cluster, guest, nics, local=local) for nics in versions]
    except (ApiError, InputError) as error:
        return VmAudit(vm.id, name, proof.AuditReport((), ()), error.cause)
    findings = dict.fromkeys(finding for report in reports for finding in report.findings)
    notes = dict.fromkeys(note for report in reports for note in report.notes)
    return VmAudit(vm.id, name, proof.AuditReport(tuple(findings), tuple(notes)))


def _nics_to_audit(node: Node, config: Entry) -> dict[str, str]:
    """Return the NICs to audit. Skip a gateway's NICs on its guests' bridge: the gateway filters those itself."""
    nics = {key: str(value) for key, value in config.items() if hardware.is_nic_key(key)}
    if tags.GATEWAY not in (vm_tags := tags.tags_of(config)):
        return nics
    owners = [tag.removeprefix(tags.owner_tag("")) for tag in vm_tags if tag.startswith(tags.owner_tag(""))]
    stacks = [Bridges(Node(node.api, node.spec, owner)) for owner in owners]
    isolated = {name for bridges in stacks for name in bridges.own_names() if not bridges.faults(name)}
    return {key: nic for key, nic in nics.items() if hardware.parse_properties(nic).get("bridge") not in isolated}
