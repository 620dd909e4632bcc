"""The stack's template VMs: the one that new machines are cloned from, and old ones that linked clones still need.

On some storages a linked clone reads its template's disk for as long as it lives, so Proxmox refuses to delete that
template. There, Pulumi only lets go of a template that it replaces, and the new one gets another VMID. The old one is
"retired", by a line in its description, and is deleted here once its last clone has gone.
"""

import hashlib
import threading

from agentvm import progress, readings
from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import hardware, origin, removal, storages, tags
from agentvm.hosts.proxmox.api import Entry
from agentvm.hosts.proxmox.node import Node, declared_ids, id_is_free
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.spec import Stack

# This is a line of the description, and not a tag, since a node may restrict which tags the token can set.
_RETIRED = "An old template. agentvm deletes it when no linked clone needs its disk."

_FIRST_SPARE_ID = 800_000_000
_SPARE_IDS_PER_STACK = 100

_LOCK = threading.Lock()  # Pulumi deletes guests in parallel, and each deletion may free the same template.


def spare_ids(node: Node) -> range:
    """Return the VMIDs for a template while an old one has `template.id`. They are the same on every workstation."""
    blocks = (origin.FIRST_WITNESS_ID - _FIRST_SPARE_ID) // _SPARE_IDS_PER_STACK
    block = int.from_bytes(hashlib.sha256(node.tag.encode()).digest()[:8]) % blocks
    first = _FIRST_SPARE_ID + block * _SPARE_IDS_PER_STACK
    return range(first, first + _SPARE_IDS_PER_STACK)


def find_all(node: Node) -> list[NodeVm]:
    """List the stack's templates, including one that is too new to have its tags."""

    def may_be_one(entry: Entry) -> bool:
        listed = tags.tags_of(entry)
        return {node.tag, tags.TEMPLATE} <= listed if listed else entry.get("name") == origin.TEMPLATE_NAME

    ids = sorted(int(entry["vmid"]) for entry in node.api.get(f"{node.path}/qemu") if may_be_one(entry))
    return [vm for vm in map(node.own_vm, ids) if vm and tags.TEMPLATE in vm.tags()]


def in_service(node: Node) -> list[NodeVm]:
    """List the templates that are not retired. Only an interrupted run leaves more than one."""
    return [vm for vm in find_all(node) if not is_retired(vm)]


def is_retired(vm: NodeVm) -> bool:
    return _RETIRED in _description(vm)


def storage_of(vm: NodeVm) -> str:
    return hardware.volume_of(vm.config().get(hardware.DISK, "")).partition(":")[0]


def find_current(node: Node, stack: Stack, recipe: str) -> NodeVm | None:
    """Return the template that has this recipe, unless it is retired or `template.id` has changed since."""
    usable = [vm for vm in in_service(node) if vm.id == stack.template.id or vm.id in spare_ids(node)]
    return next((vm for vm in usable if tags.recipe_tag(recipe) in vm.tags()), None)


def id_for_new(node: Node, stack: Stack) -> int:
    """Return the VMID for a new template: `template.id`, unless a template that may outlast this run has it."""
    settings, declared = storages.settings(node.api), declared_ids(stack)
    kept = {
        vm.id
        for vm in find_all(node)
        if is_retired(vm) or storages.clones_need_template(settings.get(storage_of(vm), {}))
    }
    if stack.template.id not in kept:
        return stack.template.id  # The preflight check refuses it if somebody else has it.
    spare = spare_ids(node)
    for vmid in spare:
        if vmid not in kept and vmid not in declared and id_is_free(node.api, vmid):
            return vmid
    raise InputError(
        f"a new template needs a VMID, and {stack.template.id} and those from {spare[0]} to {spare[-1]} are all taken",
        "set template.id to a free id, or rebuild outdated guests so that their old templates go",
    )


def retire(vm: NodeVm) -> None:
    if not is_retired(vm):
        vm.configure(description=f"{_description(vm)}\n{_RETIRED}".strip())


def put_in_service(node: Node, vm: NodeVm) -> None:
    """Make this the stack's only template that is not retired."""
    if is_retired(vm):
        vm.configure(description=_description(vm).replace(_RETIRED, "").strip())
    for other in in_service(node):
        if other.id != vm.id and _has_origin_note(other):
            retire(other)


def remove_unneeded(node: Node) -> list[int]:
    """Delete the retired templates that have no linked clone left, and return their VMIDs.

    One that cannot be deleted causes only a warning, since it is in nobody's way. A later call tries again.
    """
    removed: list[int] = []
    if not any(map(is_retired, find_all(node))):
        return removed
    with _LOCK:
        readings.forget()  # Another thread may have deleted one meanwhile.
        for vm in filter(is_retired, find_all(node)):
            if vm.config().get("lock") or removal.find_linked_clone(vm):  # A backup's lock is not worth a wait.
                continue
            try:
                removal.destroy(vm)
                removed.append(vm.id)
            except FailedError as error:
                progress.say(f"warning: an old template stays, as {error.cause}. To remove it, {error.fix}.")
    return removed


def remove_all(node: Node) -> list[int]:
    """Delete every template, and return their VMIDs. Raise if one cannot be deleted. Call this after the guests."""
    with _LOCK:
        for vm in (found := [vm for vm in find_all(node) if is_retired(vm) or _has_origin_note(vm)]):
            removal.destroy(vm)
    return [vm.id for vm in found]


def _has_origin_note(vm: NodeVm) -> bool:
    """Without that note, which the first release did not write, a VM may be the owner's copy of our template."""
    return bool(origin.find_note(vm.config()))


def _description(vm: NodeVm) -> str:
    return str(vm.config().get("description", "")).strip()
