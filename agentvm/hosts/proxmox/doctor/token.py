"""`doctor`'s checks that the token cannot harm the node's other guests, with advice on reducing its privileges."""

import re
from collections.abc import Iterator

from agentvm.finding import Finding
from agentvm.hosts.proxmox import orphans, tags
from agentvm.hosts.proxmox.access import pool, privileges, roles
from agentvm.hosts.proxmox.access.privileges import LOCAL_BRIDGES, STORAGE, USER
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.doctor.context import Context
from agentvm.spec import Stack

_MOST_DANGEROUS = ("Sys.Modify", "VM.Allocate", "Datastore.Allocate", "SDN.Use")
_OWNER_TAG = re.compile(r"agentvm-\w+")
_ROLE_TAGS = {tags.BUILDER, tags.IMAGE, tags.TEMPLATE, tags.GUEST, tags.GATEWAY, tags.UNUSED, tags.WITNESS}

Excess = dict[str, set[str]]  # The privileges that the token does not need, by path.

_HARMLESS = re.compile(r"\w+\.Audit|Sys\.Syslog|Sys\.AccessNetwork|Datastore\.AllocateSpace")
# Earlier releases told the admin to grant these roles on these paths. The main token no longer needs them there.
_WIDE_GRANTS = {
    r"/vms(/\d+)?": roles.GUESTS,
    r"/storage/.+": roles.FILES,
    LOCAL_BRIDGES: roles.BRIDGES,
    pool.PATH: roles.POOLING,
}


def check_token(context: Context) -> Iterator[Finding]:
    api = context.api
    if any(gap.role != roles.SETUP for gap in context.gaps):
        return  # The token lacks privileges. `check_privileges` reports that, and it must be fixed first.
    outside = pool.vms_outside(context.node) if pool.usable_name(api) else []
    if barred := [vmid for vmid in outside if "VM.Allocate" not in roles.privileges_on(api, f"/vms/{vmid}")]:
        detail = f"the token may not change this stack's VM {_id_list(barred)}, which is not in the pool {pool.NAME}"
        yield Finding("token", "problem", detail, f"run `{_move_to_pool_command(barred)}` on the node")
    elif excess := excess_privileges(api):
        detail = f"the token holds more than agentvm needs, such as {_describe_excess(excess)}"
        yield Finding("token", "warning", detail, _next_step_to_narrow_token(context, outside, excess))
    else:
        yield Finding("token", "ok", f"it can change only the VMs of the pool {pool.NAME}, and the files on {STORAGE}")


def check_tagging(context: Context) -> Iterator[Finding]:
    """Check that the token may tag VMs. The datacenter can reserve tags for users who have Sys.Modify."""
    if "Sys.Modify" not in roles.privileges_on(context.api, "/") and (refusal := _why_tagging_fails(context)):
        yield Finding("tags", "problem", f"the token may not tag its VMs: {refusal[0]}", refusal[1])


def _next_step_to_narrow_token(context: Context, outside: list[int], excess: Excess) -> str:
    api, again = context.api, "`agentvm up`, which restarts nothing for this, and `agentvm doctor` again"
    may_move = "Pool.Allocate" in roles.privileges_on(api, pool.PATH)
    if not pool.usable_name(api) or STORAGE not in context.cluster.storages or (outside and not may_move):
        heading = f"run these as root on the node; then set host.files to {STORAGE}, and run {again}:"
        return "\n".join([heading, *_preparation_commands(api)])
    if context.host.files != STORAGE:
        return f"set host.files to {STORAGE}, and run {again}"
    if outside:
        command = _move_to_pool_command(outside)
        return f"run {again}; if VM {_id_list(outside)} is in a pool of yours, run `{command}` on the node"
    if any(":import/" in volume for volume in orphans.files_elsewhere(context.node)):
        return f"run {again}: the cloud image is not on {STORAGE} yet"
    if refusal := _why_tagging_fails(context):
        return f"a narrower token could not tag its VMs, since {refusal[0]}; {refusal[1]}"
    if not privileges.is_own_user(api):
        heading = "make a token for agentvm alone, as root on the node, and use it in place of this one:"
        return "\n".join([heading, *privileges.token_commands(api)])
    others = _other_stacks_vms_outside_pool(context)
    caution = (
        f"; first bring the stacks of VM {_id_list(others)} this far, if they use the same token" if others else ""
    )
    heading = f"run these as root on the node, and withdraw what you granted it by hand{caution}:"
    return "\n".join([heading, *_narrowing_commands(api, context.stack, excess)])


def _why_tagging_fails(context: Context) -> tuple[str, str] | None:
    """Return the cause and the fix if a token without Sys.Modify could not set agentvm's tags."""
    options = context.api.get("/cluster/options")
    page = "under Datacenter > Options"
    # Only the mode `free` (any tag) works: each change to the image's recipe makes a tag that no fixed list has.
    if (mode := (options.get("user-tag-access") or {}).get("user-allow", "free")) != "free":
        return f"the datacenter's User Tag Access is `{mode}`", f"set it to `free` {page}"
    if reserved := _ROLE_TAGS.intersection(options.get("registered-tags") or ()):
        return f"the datacenter has registered {', '.join(sorted(reserved))}", f"edit Registered Tags {page}"
    return None


def _other_stacks_vms_outside_pool(context: Context) -> list[int]:
    members = pool.members(context.api)
    return [
        vmid
        for vmid, guest in sorted(context.cluster.guests.items())
        if vmid not in members and any(map(_OWNER_TAG.fullmatch, tags.tags_of(guest) - {context.node.tag}))
    ]


def _describe_excess(excess: Excess) -> str:
    where: dict[str, str] = {}
    for path in sorted(excess, key=lambda path: (path.count("/"), path)):  # Report the shallowest path.
        where = dict.fromkeys(excess[path], path) | where
    names = [name for name in _MOST_DANGEROUS if name in where] or sorted(where)[:4]
    return ", ".join(f"{name} on {where[name]}" for name in names)


def _move_to_pool_command(vmids: list[int]) -> str:
    return f"pveum pool modify {pool.NAME} --vms {','.join(map(str, vmids))} --allow-move 1"


def _id_list(vmids: list[int]) -> str:
    return ", ".join(map(str, vmids))


def excess_privileges(api: Api) -> Excess:
    """Return, by path, each privilege of the token that could affect other people's VMs, storage or network."""
    members = pool.members(api) if pool.usable_name(api) else set()
    # A VM in the pool inherits the pool's roles, so any excess in those is reported once, for the pool.
    own = {f"/vms/{vmid}": (*roles.RESCUE.privileges, *roles.POOLING.privileges) for vmid in members}
    own |= {pool.PATH: roles.POOL.privileges, f"/storage/{STORAGE}": roles.FILES.privileges}
    found = {}
    for path, held in api.get("/access/permissions").items():
        allowed = set(own.get(path, ()))
        if re.fullmatch(r"/sdn/zones/[^/]+/.+", path):
            allowed = {"SDN.Use"}
        if more := {name for name in held if name not in allowed and not _HARMLESS.fullmatch(name)}:
            found[path] = more
    return found


def _narrowing_commands(api: Api, stack: Stack, found: Excess) -> list[str]:
    """Return the commands that remove the token's excess rights. New grants come first, so the token keeps working."""
    defined = roles.existing_names(api)
    withdrawals = [
        f"pveum acl delete {path} --users {USER} --roles {role.name} --tokens '{api.token_id}'"
        for path in sorted(found)
        for pattern, role in _WIDE_GRANTS.items()
        if re.fullmatch(pattern, path) and role.name in defined
    ]
    grants = privileges.required_grants(privileges.bridge_paths(api, stack))
    return [*privileges.grant_commands(api, grants), *withdrawals]


def _preparation_commands(api: Api) -> list[str]:
    """Return the commands that create the pool and the storage, and let the token move its VMs into the pool."""
    grants = [(pool.PATH, roles.POOL), (pool.PATH, roles.POOLING), (f"/storage/{STORAGE}", roles.FILES)]
    granting = privileges.grant_commands(api, grants) if privileges.is_own_user(api) else []
    return [*privileges.pool_and_storage_commands(api), *granting]
