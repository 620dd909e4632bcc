"""The checks that run during Pulumi's preview, before anything on the node is changed."""

from agentvm.errors import InputError
from agentvm.hosts.proxmox import tags, templates
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.node import Node, declared_ids, id_key
from agentvm.spec import Stack, lasting_machines
from agentvm.spec.values import format_size


def await_backups(node: Node, stack: Stack) -> None:
    """Wait for backups of the stack's VMs, since Pulumi's Proxmox plugin cannot change a VM that a backup locks."""
    for vm in filter(None, map(node.own_vm, declared_ids(stack))):
        node.api.await_backup(vm.path)


def check(node: Node, stack: Stack) -> None:
    """Raise if something else uses one of the stack's VMIDs or its gateway's bridge, or if a disk would shrink."""
    vms = {vmid: node.own_vm_unless_free(vmid, key) for vmid, key in declared_ids(stack).items()}
    for vmid, vm in vms.items():
        if vm and vmid != stack.template.builder_id and tags.IMAGE in vm.tags():
            raise InputError(
                f"{declared_ids(stack)[vmid]}: VM {vmid} holds this stack's baked image",
                "choose another id, or run `agentvm down` and `agentvm prune` first",
            )
        if vm and vmid != stack.template.id and templates.is_retired(vm):
            raise InputError(
                f"{declared_ids(stack)[vmid]}: VM {vmid} is an old template of this stack, kept for its linked clones",
                "choose another id, or rebuild the outdated guests first",
            )
    if stack.network.isolated:
        Bridges(node).require_isolated(stack.network.inner_bridge)
    for machine in lasting_machines(stack):
        if not (machine.id and (vm := vms[machine.id])):
            continue
        # On a rename, Pulumi makes the new VM before it removes the old one, which would still hold the VMID.
        name, holder = machine.name, vm.config().get("name")
        if (role := vm.tags() & {tags.GUEST, tags.GATEWAY}) and holder != name:
            raise InputError(
                f"{id_key(machine)}: VM {vm.id} is this stack's {min(role)}, named {holder!r}",
                f"give {name} a free id; or, if the VM was renamed in Proxmox, name it {name} again",
            )
        # The gateway is exempt: its disk size comes from template.disk, and it may stay larger than that setting.
        if name in stack.guests and (size := vm.disk_size()) > machine.disk:
            raise InputError(f"guests.{name}.disk: a disk cannot shrink", f"write {format_size(size)} or more")
