"""The resource pool that confines the token: it may change the VMs in the pool, and only read the others."""

from agentvm.hosts.proxmox.access import roles
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.node import Node

NAME = "agentvm"
PATH = f"/pool/{NAME}"


def is_visible(api: Api) -> bool:
    return any(entry["poolid"] == NAME for entry in api.get("/pools"))


def usable_name(api: Api) -> str | None:
    """Return the name of the pool to make VMs in, or None if it does not exist or the token may not use it."""
    return NAME if is_visible(api) and "VM.Allocate" in roles.privileges_on(api, PATH) else None


def members(api: Api) -> set[int]:
    (entry,) = api.get("/pools", poolid=NAME)
    return {int(member["vmid"]) for member in entry["members"] if "vmid" in member}


def vms_outside(node: Node) -> list[int]:
    return sorted({vm.id for vm in node.own_vms()} - members(node.api))


def movable_vms(node: Node) -> list[int]:
    """Return the VMIDs of the stack's VMs outside the pool, or [] if the token may not move them into it."""
    return vms_outside(node) if "Pool.Allocate" in roles.privileges_on(node.api, PATH) and usable_name(node.api) else []


def move_vms_in(node: Node) -> None:
    """Move the stack's VMs into the pool. This changes no VM's configuration, so nothing restarts."""
    for vmid in movable_vms(node):
        try:
            node.api.put("/pools", poolid=NAME, vms=vmid)
        except ApiError as error:
            # A VM already in another pool stays there, since the admin's backups or rights may depend on that pool.
            if "belongs already to pool" not in error.reason:
                raise
