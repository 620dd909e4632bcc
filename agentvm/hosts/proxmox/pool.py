"""The pool that confines the token: it may change the VMs in it, and only look at the others."""

from collections.abc import Iterable

from agentvm.hosts.proxmox.api import Api

NAME = "agentvm"
PATH = f"/pool/{NAME}"


def usable(api: Api) -> str | None:
    """Return the pool to make VMs in, or None where it does not exist or the token may not use it."""
    is_listed = any(entry["poolid"] == NAME for entry in api.get("/pools"))
    return NAME if is_listed and "VM.Allocate" in api.get("/access/permissions", path=PATH).get(PATH, {}) else None


def argument(api: Api) -> dict[str, str]:
    """Return what a call that creates or clones a VM must add to its parameters."""
    return {"pool": name} if (name := usable(api)) else {}


def members(api: Api) -> set[int]:
    (entry,) = api.get("/pools", poolid=NAME)
    return {int(member["vmid"]) for member in entry["members"] if "vmid" in member}


def add(api: Api, vmids: Iterable[int]) -> None:
    """Proxmox refuses a VM that is in another pool, and one that the token could not delete."""
    api.put("/pools", poolid=NAME, vms=",".join(map(str, vmids)))
