"""Whether the token could hurt the node's other guests, and the next step towards one that cannot."""

import re
from collections.abc import Iterator

from agentvm.finding import Finding
from agentvm.hosts.proxmox import narrowing, orphans, pool, privileges, roles, tags
from agentvm.hosts.proxmox.doctor.case import Case
from agentvm.hosts.proxmox.privileges import STORAGE

_NAMED_FIRST = ("Sys.Modify", "VM.Allocate", "Datastore.Allocate", "SDN.Use")
_ROLE_TAGS = {tags.BUILDER, tags.IMAGE, tags.TEMPLATE, tags.GUEST, tags.GATEWAY, tags.UNUSED, "witness"}


def token(case: Case) -> Iterator[Finding]:
    api = case.cluster.api
    if any(gap.role != roles.SETUP for gap in case.gaps):
        return  # `privileges` has lines of its own, which come first.
    outside = pool.outsiders(case.node) if pool.usable(api) else []
    if barred := [vmid for vmid in outside if "VM.Allocate" not in roles.held(api, f"/vms/{vmid}")]:
        detail = f"the token may not change this stack's VM {_listed(barred)}, which is not in the pool {pool.NAME}"
        yield Finding("token", "problem", detail, f"run `{_moving(barred)}` on the node")
    elif excess := narrowing.excess(api):
        detail = f"the token holds more than agentvm needs, such as {_examples(excess)}"
        yield Finding("token", "warning", detail, _next_step(case, outside, excess))
    else:
        yield Finding("token", "ok", f"it can change only the VMs of the pool {pool.NAME}, and the files on {STORAGE}")


def tagging(case: Case) -> Iterator[Finding]:
    """The datacenter may reserve tags for those who have Sys.Modify, and the stack knows its VMs by theirs."""
    if "Sys.Modify" not in roles.held(case.cluster.api, "/") and (refusal := _tag_refusal(case)):
        yield Finding("tags", "problem", f"the token may not tag its VMs: {refusal[0]}", refusal[1])


def _next_step(case: Case, outside: list[int], excess: narrowing.Excess) -> str:
    api, again = case.cluster.api, "`agentvm up`, which restarts nothing for this, and `agentvm doctor` again"
    may_move = "Pool.Allocate" in roles.held(api, pool.PATH)
    if not pool.usable(api) or STORAGE not in case.cluster.storages or (outside and not may_move):
        heading = f"run these as root on the node; then set host.files to {STORAGE}, and run {again}:"
        return "\n".join([heading, *narrowing.preparing(api)])
    if case.host.files != STORAGE:
        return f"set host.files to {STORAGE}, and run {again}"
    if outside:
        return f"run {again}; if VM {_listed(outside)} is in a pool of yours, run `{_moving(outside)}` on the node"
    if any(":import/" in volume for volume in orphans.files_elsewhere(case.node)):
        return f"run {again}: the cloud image is not on {STORAGE} yet"
    if refusal := _tag_refusal(case):
        return f"a narrower token could not tag its VMs, since {refusal[0]}; {refusal[1]}"
    if not privileges.is_own_user(api):
        heading = "make a token for agentvm alone, as root on the node, and use it in place of this one:"
        return "\n".join([heading, *privileges.token_commands(api)])
    others = _other_stacks_outside(case)
    caution = f"; first bring the stacks of VM {_listed(others)} this far, if they use the same token" if others else ""
    heading = f"run these as root on the node, and withdraw what you granted it by hand{caution}:"
    return "\n".join([heading, *narrowing.commands(api, case.stack, excess)])


def _tag_refusal(case: Case) -> tuple[str, str] | None:
    options = case.cluster.api.get("/cluster/options")
    page = "under Datacenter > Options"
    # A recipe's tag is new with each recipe, so no list can have it.
    if (mode := (options.get("user-tag-access") or {}).get("user-allow", "free")) != "free":
        return f"the datacenter's User Tag Access is `{mode}`", f"set it to `free` {page}"
    if reserved := _ROLE_TAGS.intersection(options.get("registered-tags") or ()):
        return f"the datacenter has registered {', '.join(sorted(reserved))}", f"edit Registered Tags {page}"
    return None


def _other_stacks_outside(case: Case) -> list[int]:
    members, others = pool.members(case.cluster.api), []
    for vmid, guest in sorted(case.cluster.guests.items()):
        owners = [tag for tag in tags.tags_of(guest) - {case.node.tag} if re.fullmatch(r"agentvm-\w+", tag)]
        others += [vmid] if owners and vmid not in members else []
    return others


def _examples(excess: narrowing.Excess) -> str:
    where: dict[str, str] = {}
    for path in sorted(excess, key=lambda path: (path.count("/"), path)):  # The others inherit it from the first.
        where = dict.fromkeys(excess[path], path) | where
    names = [name for name in _NAMED_FIRST if name in where] or sorted(where)[:4]
    return ", ".join(f"{name} on {where[name]}" for name in names)


def _moving(vmids: list[int]) -> str:
    return f"pveum pool modify {pool.NAME} --vms {','.join(map(str, vmids))} --allow-move 1"


def _listed(vmids: list[int]) -> str:
    return ", ".join(map(str, vmids))
