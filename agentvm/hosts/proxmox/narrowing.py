"""What a token holds beyond the lasting one, and the lines that take it away."""

import re

from agentvm.hosts.proxmox import pool, privileges, roles
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.privileges import LOCAL_BRIDGES, STORAGE, USER
from agentvm.spec import Stack

Excess = dict[str, set[str]]

_HARMLESS = re.compile(r"\w+\.Audit|Sys\.Syslog|Sys\.AccessNetwork|Datastore\.AllocateSpace")
# Where agentvm's own lines have ever granted a role that the lasting token does not hold there.
_WIDE_ENTRIES = {
    r"/vms(/\d+)?": roles.GUESTS,
    r"/storage/.+": roles.FILES,
    LOCAL_BRIDGES: roles.BRIDGES,
    pool.PATH: roles.POOLING,
}


def excess(api: Api) -> Excess:
    """Return, by path, each privilege that is not known to leave other people's things alone."""
    members = pool.members(api) if pool.usable(api) else set()
    # A member inherits the pool's roles, and what is too much in those is counted at the pool.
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


def preparing(api: Api) -> list[str]:
    """Return the lines that make the pool and the storage, and let the token move its VMs. They take nothing away."""
    grants = [(pool.PATH, roles.POOL), (pool.PATH, roles.POOLING), (f"/storage/{STORAGE}", roles.FILES)]
    return [*privileges.foundations(api), *(privileges.mending(api, grants) if privileges.is_own_user(api) else [])]


def commands(api: Api, stack: Stack, found: Excess) -> list[str]:
    """Return the lines that narrow the token. They grant first, so it works after any one of them."""
    defined = roles.defined(api)
    withdrawals = [
        f"pveum acl delete {path} --users {USER} --roles {role.name} --tokens '{api.token_id}'"
        for path in sorted(found)
        for pattern, role in _WIDE_ENTRIES.items()
        if re.fullmatch(pattern, path) and role.name in defined
    ]
    return [*privileges.mending(api, privileges.lasting_grants(privileges.bridge_paths(api, stack))), *withdrawals]
