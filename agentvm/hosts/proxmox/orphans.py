"""What an interrupted run made and Pulumi's state never heard of. The plugin would trip over each."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentvm.engine import recovery
from agentvm.engine.resources import Resource
from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox import drives, hardware, removal, tags
from agentvm.hosts.proxmox.api import TASK_TIMEOUT
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.node import Node, declared_ids
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.storages import content_of
from agentvm.project import StackFiles
from agentvm.spec import Stack
from agentvm.waiting import eventually


def clear(node: Node, stack_files: StackFiles, stack: Stack, resources: Sequence[Resource]) -> list[str]:
    """Returns what it removed."""
    _await_tasks(node, stack)
    state = _State(resources)
    for vmid in (stack.template.id, stack.template.builder_id):
        if vm := node.own(vmid):
            vm.settle_tags()  # Until then no listing shows it as the stack's.
    vms = [vm for vm in node.own_vms() if not {tags.IMAGE, tags.WITNESS} & vm.tags()]
    strays = [vm for vm in vms if not state.knows(vm)]
    # Before anything is removed: if the state is lost, then so is the right to call anything a leftover.
    if used := [str(vm.id) for vm in strays if may_hold_work(vm)]:
        cause = f"this stack's state does not know its VM {', '.join(used)}, which has run and may hold work"
        raise recovery.unknown_machines(stack_files, cause, "remove the VM in Proxmox")
    removed = []
    for vm in vms:
        if vm in strays or (state.failed_to_make(vm) and vm.is_unused()):
            removal.destroy(vm)
            removed.append(f"VM {vm.id}")
        else:
            _clear_firewall(vm, state)
    # The owner's copy of a guest has that guest's seed in its drive, and would not start without it.
    loaded = {drives.volume(vm.config().get(hardware.SEED, "")) for vm in node.tagged_vms()}
    for volume in set(node.own_files()) - state.ids("FileLegacy", "File") - loaded:
        node.delete_file(volume)
        removed.append(volume)
    # A bridge that is up stays, for the next `up` to adopt. A draft would wait among the admin's own edits.
    bridges = Bridges(node)
    for bridge in bridges.drafts():
        if bridges.may_change():
            bridges.remove(bridge)
            removed.append(f"bridge {bridge}")
    return removed


def files_elsewhere(node: Node) -> list[str]:
    """Return the stack's files on other storages than host.files, which an earlier value of that key put there."""
    listing = node.api.get(f"{node.path}/storage")
    return [
        entry["volid"]
        for storage in listing
        if storage.get("active") and storage["storage"] != node.spec.files
        for content in sorted({"iso", "import"}.intersection(content_of(storage)))
        for entry in node.api.get(f"{node.path}/storage/{storage['storage']}/content", content=content)
        if entry["volid"].partition("/")[2].startswith(f"{node.tag}-")
    ]


def may_hold_work(vm: NodeVm) -> bool:
    return not {tags.BUILDER, tags.IMAGE, tags.WITNESS} & vm.tags() and not vm.is_unused()


def _await_tasks(node: Node, stack: Stack) -> None:
    """A task outlives the run that started it, and a VM that is being made has no tags yet."""
    ids = set(map(str, declared_ids(stack)))

    def idle() -> bool:
        subjects = [str(task.get("id")) for task in node.api.running_tasks(node.spec.node)]
        return not any(subject in ids or subject.startswith(node.tag) for subject in subjects)

    if not eventually(idle, timeout=TASK_TIMEOUT, interval=1):
        raise UnreachableError(f"an earlier run's task on {node.spec.node} has not ended", "see the node's task log")


def _clear_firewall(vm: NodeVm, state: "_State") -> None:
    """The plugin refuses rules that exist, and adopts a set without filling it. Removing either only narrows."""
    if not state.outputs("RulesLegacy", vm):
        vm.firewall.delete_rules()
    for name in set(vm.firewall.ipsets()) - {made.get("name") for made in state.outputs("IpsetLegacy", vm)}:
        vm.firewall.delete_ipset(name)


class _State:
    def __init__(self, resources: Sequence[Resource]) -> None:
        self._resources = [resource for resource in resources if resource.types[-1].startswith("proxmoxve:")]

    def knows(self, vm: NodeVm) -> bool:
        return str(vm.id) in self.ids("VmLegacy")

    def failed_to_make(self, vm: NodeVm) -> bool:
        return any(resource["id"] == str(vm.id) and resource.get("initErrors") for resource in self._of("VmLegacy"))

    def ids(self, *kinds: str) -> set[str]:
        return {resource["id"] for resource in self._of(*kinds)}

    def outputs(self, kind: str, vm: NodeVm | None = None) -> list[Mapping[str, Any]]:
        found = [resource.get("outputs", {}) for resource in self._of(kind)]
        return [outputs for outputs in found if vm is None or outputs.get("vmId") == vm.id]

    def _of(self, *kinds: str) -> list[Mapping[str, Any]]:
        return [resource.stored for resource in self._resources if resource.kind in kinds]
