"""What the token needs, what it lacks, and the `pveum` lines that grant it."""

from dataclasses import dataclass

from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.spec import ProxmoxHostSpec, Stack

USER = "agentvm@pve"
TOKEN_NAME = "agentvm"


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
DISKS = Role("AgentvmDisks", ("Datastore.Audit", "Datastore.AllocateSpace"))
# Deleting an ISO takes Datastore.Allocate. On all of /storage, that could remove the storages themselves.
FILES = Role("AgentvmFiles", (*DISKS.privileges, "Datastore.AllocateTemplate", "Datastore.Allocate"))
BRIDGES = Role("AgentvmBridges", ("SDN.Use",))
NODES = Role("AgentvmNodes", ("Sys.Audit", "Sys.AccessNetwork", "Sys.Modify"))
DATACENTER = Role("AgentvmDatacenter", ("Sys.Audit", "Sys.Modify"))
# It runs programs as root. On all of /vms that would be in the owner's other VMs too, so it is granted guest by guest.
RESCUE = Role("AgentvmRescue", (*GUESTS.privileges, "VM.GuestAgent.Unrestricted"))
ROLES = (DATACENTER, NODES, GUESTS, DISKS, FILES, BRIDGES, RESCUE)

_LOCAL_BRIDGES = "/sdn/zones/localnetwork"


@dataclass(frozen=True)
class Gap:
    path: str
    role: Role
    lacking: tuple[str, ...]

    @property
    def blinds(self) -> bool:
        """Proxmox leaves out of its listings what a token may not see, as if it were not there."""
        return bool({"Sys.Audit", "VM.Audit", "Datastore.Audit", "SDN.Use"}.intersection(self.lacking))

    def __str__(self) -> str:
        return f"{', '.join(self.lacking)} on {self.path}"


def token_commands(files: str = "local") -> list[str]:
    """For root on the node. The last line prints the token."""
    grants = {
        "/": DATACENTER,
        "/nodes": NODES,
        "/vms": GUESTS,
        "/storage": DISKS,
        f"/storage/{files}": FILES,
        _LOCAL_BRIDGES: BRIDGES,
    }
    return [
        f"pveum user add {USER}",
        *(_define(role, "add") for role in grants.values()),
        *(_grant(path, role) for path, role in grants.items()),
        # The user has no password and no other rights, so there is nothing to separate the token from.
        f"pveum user token add {USER} {TOKEN_NAME} --privsep 0",
    ]


def gaps(api: Api, host: ProxmoxHostSpec, stack: Stack, *, firewall_off: bool) -> list[Gap]:
    """What this stack needs and the token lacks. Proxmox is asked path by path, so its own rules decide."""

    def gap(path: str, role: Role, *, spare: str = "") -> list[Gap]:
        held = api.get("/access/permissions", path=path).get(path, {})
        lacking = tuple(name for name in role.privileges if name not in held and name != spare)
        return [Gap(path, role, lacking)] if lacking else []

    network, ids = stack.network, declared_ids(stack)
    bridge = f"{_LOCAL_BRIDGES}/{network.bridge}" + (f"/{network.vlan}" if network.vlan else "")
    storages = {host.disks: DISKS, host.files: FILES}
    return [
        *gap("/", DATACENTER, spare="" if firewall_off else "Sys.Modify"),
        # Only a bridge of the stack's own takes Sys.Modify on the node.
        *gap(f"/nodes/{host.node}", NODES, spare="" if network.isolated else "Sys.Modify"),
        # An entry on one VM is deleted with it, so /vms must do. Such an entry can still take rights away.
        *(gap("/vms", GUESTS) or [found for vmid in ids for found in gap(f"/vms/{vmid}", GUESTS)]),
        *(found for name, role in storages.items() for found in gap(f"/storage/{name}", role)),
        *gap(bridge, BRIDGES),
        *(gap(f"{_LOCAL_BRIDGES}/{network.inner_bridge}", BRIDGES) if network.isolated else []),
    ]


def remedy(api: Api, missing: list[Gap], files: str) -> str:
    if api.token_id.partition("!")[0] != USER:
        # An entry for somebody's own account would replace the rights that they inherit on that path.
        return "\n".join(["make a token for agentvm alone, as root on the node:", *token_commands(files)])
    return _mending(api, missing)


def may_rescue(api: Api, vmid: int | None) -> bool:
    path = f"/vms/{vmid}"
    return RESCUE.privileges[-1] in api.get("/access/permissions", path=path).get(path, {})


def rescue_remedy(api: Api, vmid: int) -> str:
    if api.token_id.partition("!")[0] != USER:
        return f"grant it on /vms/{vmid}, together with what the token inherits there"
    return _mending(api, [Gap(f"/vms/{vmid}", RESCUE, RESCUE.privileges[-1:])])


def _mending(api: Api, missing: list[Gap]) -> str:
    defined = {role["roleid"] for role in api.get("/access/roles")}
    roles = dict.fromkeys(gap.role for gap in missing)
    lines = [_define(role, "modify" if role.name in defined else "add") for role in roles]
    # A token that was made with separate privileges has only what both it and its user hold.
    lines += [f"{_grant(gap.path, gap.role)} --tokens '{api.token_id}'" for gap in missing]
    return "\n".join(["run as root on the node:", *lines])


def _define(role: Role, verb: str) -> str:
    return f"pveum role {verb} {role.name} --privs {','.join(role.privileges)}"


def _grant(path: str, role: Role) -> str:
    return f"pveum acl modify {path} --users {USER} --roles {role.name}" + (" --propagate 0" if path == "/" else "")
