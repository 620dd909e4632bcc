"""What is refused in the preview, before anything is touched."""

from agentvm.errors import InputError
from agentvm.hosts.proxmox import tags
from agentvm.hosts.proxmox.node import Node, declared_ids
from agentvm.spec import Stack
from agentvm.spec.values import format_size


def check(node: Node, stack: Stack) -> None:
    vms = {vmid: node.claim(vmid, key) for vmid, key in declared_ids(stack).items()}
    for vmid, vm in vms.items():
        if vm and vmid != stack.template.builder_id and tags.IMAGE in vm.tags():
            raise InputError(
                f"{declared_ids(stack)[vmid]}: VM {vmid} holds this stack's baked image",
                "choose another id, or run `agentvm down` and `agentvm prune` first",
            )
    for name, guest in stack.guests.items():
        if not (guest.id and (vm := vms[guest.id])):
            continue
        # Pulumi makes a renamed guest before it removes the old one, so the id would still be taken.
        if tags.GUEST in vm.tags() and (holder := vm.config().get("name")) != name:
            raise InputError(
                f"guests.{name}.id: VM {vm.id} is this stack's guest {holder!r}",
                f"give {name} a free id; or, if the VM was renamed in Proxmox, name it {name} again",
            )
        if (size := vm.disk_size()) > guest.disk:
            raise InputError(f"guests.{name}.disk: a disk cannot shrink", f"write {format_size(size)} or more")
