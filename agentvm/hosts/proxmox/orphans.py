"""Removing what an interrupted `up` made but left out of Pulumi's state. Such orphans make the Proxmox plugin fail."""

from collections.abc import Sequence

from agentvm import readings
from agentvm.engine import recovery
from agentvm.engine.resources import Resource
from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox import removal, tags, templates
from agentvm.hosts.proxmox.api import SLOW_TASK_FIX, TASK_TIMEOUT, Entry
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.node import Node, declared_ids
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.storages import content_of
from agentvm.project import StackFiles
from agentvm.spec import Stack
from agentvm.waiting import eventually


@readings.shared()
def clear(node: Node, stack_files: StackFiles, stack: Stack, resources: Sequence[Resource]) -> list[str]:
    """Remove the stack's unapplied bridges, and its VMs, rules and files missing from Pulumi's state.

    Return a description of each VM, file and bridge that was removed.
    """
    _await_tasks(node, stack)
    state = _PluginState(resources)
    for vm in filter(None, [*templates.find_all(node), node.own_vm(stack.template.builder_id)]):
        vm.apply_pending_tags()  # Until it is tagged, no listing shows the VM as the stack's.
    vms = [vm for vm in node.own_vms() if not ({tags.IMAGE, tags.WITNESS} & vm.tags() or templates.is_retired(vm))]
    unrecorded = [vm for vm in vms if str(vm.id) not in state.ids("VmLegacy")]
    # If a VM has run but is not in Pulumi's state, the state was probably lost. Then it is unsafe to remove anything.
    if used := [str(vm.id) for vm in unrecorded if may_hold_work(vm)]:
        cause = f"this stack's state does not know its VM {', '.join(used)}, which has run and may hold work"
        raise recovery.unknown_machines(stack_files, cause, "remove the VM in Proxmox")
    removed = []
    for vm in vms:
        if not (vm in unrecorded or (state.failed_to_make(vm) and vm.is_unused())):
            _clear_unrecorded_firewall(vm, state)
        elif tags.TEMPLATE in vm.tags() and removal.find_linked_clone(vm):
            templates.retire(vm)
        else:
            removal.destroy(vm)
            removed.append(f"VM {vm.id}")
    removed += [f"VM {vmid}" for vmid in templates.remove_unneeded(node)]
    for volume in set(node.own_files()) - state.ids("FileLegacy", "File") - node.seeds_in_use():
        node.delete_file(volume)
        removed.append(volume)
    # Remove unapplied bridges, or the admin's next network reload would create them. `up` reuses an applied bridge.
    bridges = Bridges(node)
    for bridge in bridges.unapplied_names():
        if bridges.may_change():
            bridges.remove(bridge)
            removed.append(f"bridge {bridge}")
    return removed


def files_elsewhere(node: Node) -> list[str]:
    """Return the stack's files on storages other than host.files, uploaded before that setting was changed."""
    return [
        entry["volid"]
        for storage in node.api.get(f"{node.path}/storage")
        if storage.get("active") and storage["storage"] != node.spec.files
        for content in sorted({"iso", "import"}.intersection(content_of(storage)))
        for entry in node.api.get(f"{node.path}/storage/{storage['storage']}/content", content=content)
        if entry["volid"].partition("/")[2].startswith(f"{node.tag}-")
    ]


def may_hold_work(vm: NodeVm) -> bool:
    return not {tags.BUILDER, tags.IMAGE, tags.WITNESS} & vm.tags() and not vm.is_unused()


def _await_tasks(node: Node, stack: Stack) -> None:
    """Wait for the Proxmox tasks of an interrupted `up`, since a VM that is still being made has no tags yet."""
    ids = set(map(str, [*declared_ids(stack), *templates.spare_ids(node)]))

    def is_idle() -> bool:
        subjects = [str(task.get("id")) for task in node.api.running_tasks(node.spec.node)]
        return not any(subject in ids or subject.startswith(node.tag) for subject in subjects)

    if not eventually(is_idle, timeout=TASK_TIMEOUT, interval=1):
        raise UnreachableError(f"an earlier run's task on {node.spec.node} has not ended", SLOW_TASK_FIX)


def _clear_unrecorded_firewall(vm: NodeVm, state: "_PluginState") -> None:
    """Delete the VM's rules and IP sets that are not in Pulumi's state. This can only reduce the VM's access.

    Pulumi's Proxmox plugin refuses to create rules if the VM has some, and adopts an existing set without filling it.
    """
    if not state.outputs("RulesLegacy", vm):
        vm.firewall.delete_rules()
    for name in set(vm.firewall.ipsets()) - {made.get("name") for made in state.outputs("IpsetLegacy", vm)}:
        vm.firewall.delete_ipset(name)


class _PluginState:
    def __init__(self, resources: Sequence[Resource]) -> None:
        self._resources = [resource for resource in resources if resource.types[-1].startswith("proxmoxve:")]

    def failed_to_make(self, vm: NodeVm) -> bool:
        return any(each["id"] == str(vm.id) and each.get("initErrors") for each in self._of_kinds("VmLegacy"))

    def ids(self, *kinds: str) -> set[str]:
        return {resource["id"] for resource in self._of_kinds(*kinds)}

    def outputs(self, kind: str, vm: NodeVm) -> list[Entry]:
        found = [resource.get("outputs", {}) for resource in self._of_kinds(kind)]
        return [outputs for outputs in found if outputs.get("vmId") == vm.id]

    def _of_kinds(self, *kinds: str) -> list[Entry]:
        return [resource.stored for resource in self._resources if resource.kind in kinds]
