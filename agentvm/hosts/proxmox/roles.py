"""The roles that agentvm's tokens hold, and the `pveum` lines that define and grant them."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentvm.hosts.proxmox.api import Api


@dataclass(frozen=True)
class Role:
    """Whole in itself, because an entry on a deeper path replaces what would be inherited."""

    name: str
    privileges: tuple[str, ...]


GUESTS = Role(
    "AgentvmGuests",
    (
        *("VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", "VM.Snapshot", "VM.Snapshot.Rollback"),
        *(f"VM.Config.{part}" for part in ("CDROM", "CPU", "Disk", "HWType", "Memory", "Network", "Options")),
        "VM.GuestAgent.Audit",
    ),
)
POOL = Role("AgentvmPool", (*GUESTS.privileges, "Pool.Audit"))
# Only for moving VMs that exist into the pool. A VM that is made there needs no such right.
POOLING = Role("AgentvmPooling", ("Pool.Allocate",))
AUDIT = Role("AgentvmAudit", ("VM.Audit", "SDN.Audit"))
DISKS = Role("AgentvmDisks", ("Datastore.Audit", "Datastore.AllocateSpace"))
# Deleting an ISO takes Datastore.Allocate, which opens every volume on the storage. So the files get their own.
FILES = Role("AgentvmFiles", (*DISKS.privileges, "Datastore.AllocateTemplate", "Datastore.Allocate"))
BRIDGES = Role("AgentvmBridges", ("SDN.Use",))
NODES = Role("AgentvmNodes", ("Sys.Audit", "Sys.AccessNetwork", "Sys.Syslog"))
DATACENTER = Role("AgentvmDatacenter", ("Sys.Audit",))
# It runs programs as root, so it is granted guest by guest, and only when it is needed.
RESCUE = Role("AgentvmRescue", (*GUESTS.privileges, "VM.GuestAgent.Unrestricted"))
# It can also destroy a ZFS pool, so only the setup token has it.
SETUP = Role("AgentvmSetup", ("Sys.Modify",))
ALL = (DATACENTER, NODES, AUDIT, POOL, POOLING, GUESTS, DISKS, FILES, BRIDGES, RESCUE, SETUP)


def held(api: Api, path: str) -> set[str]:
    """Return the token's privileges on a path. Proxmox is asked, so its own rules of inheritance decide."""
    return set(api.get("/access/permissions", path=path).get(path, {}))


def defined(api: Api) -> set[str]:
    return {role["roleid"] for role in api.get("/access/roles")}


def definitions(roles: Iterable[Role], existing: Iterable[str] = ()) -> list[str]:
    return [
        f"pveum role {'modify' if role.name in existing else 'add'} {role.name} --privs {','.join(role.privileges)}"
        for role in dict.fromkeys(roles)
    ]


def granting(path: str, role: Role, user: str) -> str:
    return f"pveum acl modify {path} --users {user} --roles {role.name}" + (" --propagate 0" if path == "/" else "")
