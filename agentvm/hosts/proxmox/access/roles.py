"""The Proxmox roles that agentvm's tokens hold, and the `pveum` commands that define and grant them."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentvm.hosts.proxmox.api import Api


@dataclass(frozen=True)
class Role:
    """A Proxmox role. A role granted on a path replaces inherited ones, so it must hold all privileges needed there."""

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
# This role is needed only to move existing VMs into the pool, and not to create VMs there.
POOLING = Role("AgentvmPooling", ("Pool.Allocate",))
AUDIT = Role("AgentvmAudit", ("VM.Audit", "SDN.Audit"))
DISKS = Role("AgentvmDisks", ("Datastore.Audit", "Datastore.AllocateSpace"))
# Deleting an ISO needs Datastore.Allocate, which can delete anything on that storage. So agentvm has its own storage.
FILES = Role("AgentvmFiles", (*DISKS.privileges, "Datastore.AllocateTemplate", "Datastore.Allocate"))
BRIDGES = Role("AgentvmBridges", ("SDN.Use",))
NODES = Role("AgentvmNodes", ("Sys.Audit", "Sys.AccessNetwork", "Sys.Syslog"))
DATACENTER = Role("AgentvmDatacenter", ("Sys.Audit",))
# This role can run programs as root in a guest, so it is granted for one guest at a time, when needed.
RESCUE = Role("AgentvmRescue", (*GUESTS.privileges, "VM.GuestAgent.Unrestricted"))
# Sys.Modify can also destroy a ZFS pool, so only the setup token has this role.
SETUP = Role("AgentvmSetup", ("Sys.Modify",))
ALL = (DATACENTER, NODES, AUDIT, POOL, POOLING, GUESTS, DISKS, FILES, BRIDGES, RESCUE, SETUP)


def privileges_on(api: Api, path: str) -> set[str]:
    """Return the token's effective privileges on a path, including inherited ones, as Proxmox computes them."""
    return set(api.get("/access/permissions", path=path).get(path, {}))


def existing_names(api: Api) -> set[str]:
    return {role["roleid"] for role in api.get("/access/roles")}


def define_commands(roles: Iterable[Role], existing: Iterable[str] = ()) -> list[str]:
    return [
        f"pveum role {'modify' if role.name in existing else 'add'} {role.name} --privs {','.join(role.privileges)}"
        for role in dict.fromkeys(roles)
    ]


def grant_command(path: str, role: Role, user: str) -> str:
    return f"pveum acl modify {path} --users {user} --roles {role.name}" + (" --propagate 0" if path == "/" else "")
