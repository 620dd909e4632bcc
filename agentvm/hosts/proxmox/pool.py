"""The pool that confines the token: it may change the VMs in it, and only look at the others."""

from agentvm.hosts.proxmox import roles
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.node import Node

NAME = "agentvm"
PATH = f"/pool/{NAME}"


def is_listed(api: Api) -> bool:
    return any(entry["poolid"] == NAME for entry in api.get("/pools"))


def usable(api: Api) -> str | None:
    """Return the pool to make VMs in, or None where it does not exist or the token may not use it."""
    return NAME if is_listed(api) and "VM.Allocate" in roles.held(api, PATH) else None


def argument(api: Api) -> dict[str, str]:
    """Return what a call that creates or clones a VM must add to its parameters."""
    return {"pool": name} if (name := usable(api)) else {}


def members(api: Api) -> set[int]:
    (entry,) = api.get("/pools", poolid=NAME)
    return {int(member["vmid"]) for member in entry["members"] if "vmid" in member}


def outsiders(node: Node) -> list[int]:
    """Return the stack's VMs that are not in the pool."""
    return sorted({vm.id for vm in node.own_vms()} - members(node.api))


def movable(node: Node) -> list[int]:
    """Return those outsiders that the token has the right to move in. The lasting token has none."""
    return outsiders(node) if usable(node.api) and "Pool.Allocate" in roles.held(node.api, PATH) else []


def gather(node: Node) -> None:
    """Membership is not part of a VM's configuration, so nothing restarts, and a rollback keeps it."""
    for vmid in movable(node):
        try:
            node.api.put("/pools", poolid=NAME, vms=vmid)
        except ApiError as error:
            # The owner's own pool may carry their backup job or their rights. `doctor` leaves that choice to them.
            if "belongs already to pool" not in error.reason:
                raise
