"""The privileges that the main API token needs, which of them it lacks, and the `pveum` commands that grant them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agentvm.errors import InputError
from agentvm.hosts.proxmox.access import pool, roles, setup_token
from agentvm.hosts.proxmox.access.roles import Role
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.spec import ProxmoxHostSpec, Stack

USER = "agentvm@pve"
TOKEN_NAME = "agentvm"
STORAGE = "agentvm"
STORAGE_PATH = "/var/lib/agentvm"
ZONES = "/sdn/zones"
LOCAL_BRIDGES = f"{ZONES}/localnetwork"

ADD_POOL = f"pveum pool add {pool.NAME}"
ADD_STORAGE = f"pvesm add dir {STORAGE} --path {STORAGE_PATH} --content iso,import"

Grant = tuple[str, Role]

_PATH_CREATED_BY = {ADD_POOL: pool.PATH, ADD_STORAGE: f"/storage/{STORAGE}"}
_OPTIONAL_PRIVILEGES = {"Sys.Syslog"}  # This is used only to quote the firewall's log in errors.


@dataclass(frozen=True)
class Gap:
    """The privileges of a role that the token lacks on one path."""

    path: str
    role: Role
    lacking: tuple[str, ...]
    purpose: str = ""

    @property
    def hides_objects(self) -> bool:
        """Return whether, without these privileges, Proxmox silently leaves objects out of its listings."""
        return bool({"Sys.Audit", "VM.Audit", "Datastore.Audit", "SDN.Audit"}.intersection(self.lacking))

    def __str__(self) -> str:
        return f"{', '.join(self.lacking)} on {self.path}" + (f", {self.purpose}" if self.purpose else "")


def required_grants(bridges: Iterable[str]) -> list[Grant]:
    """Return all the grants of the main token. `bridges` are the ACL paths of the bridges that its VMs may join."""
    return [
        ("/", roles.DATACENTER),
        ("/nodes", roles.NODES),
        ("/vms", roles.AUDIT),
        (ZONES, roles.AUDIT),
        (pool.PATH, roles.POOL),
        ("/storage", roles.DISKS),
        (f"/storage/{STORAGE}", roles.FILES),
        *((path, roles.BRIDGES) for path in bridges),
    ]


def token_commands(api: Api | None = None) -> list[str]:
    """Return the commands by which root on the node creates the main token. With `api`, skip what exists already."""
    grants = required_grants([f"{LOCAL_BRIDGES}/vmbr0"])
    return [
        *(pool_and_storage_commands(api) if api else (ADD_POOL, ADD_STORAGE)),
        f"pveum user add {USER}",
        *roles.define_commands((role for _, role in grants), roles.existing_names(api) if api else ()),
        *(roles.grant_command(path, role, USER) for path, role in grants),
        # With `--privsep 0` the token has all its user's rights. That user has no password and no other rights.
        f"pveum user token add {USER} {TOKEN_NAME} --privsep 0",
    ]


def pool_and_storage_commands(api: Api) -> list[str]:
    """Return the commands that create the pool and the storage, unless the token can see that they exist."""
    has_storage = any(entry["storage"] == STORAGE for entry in api.get("/storage"))
    return [*([] if pool.is_visible(api) else [ADD_POOL]), *([] if has_storage else [ADD_STORAGE])]


def bridge_paths(api: Api, stack: Stack) -> list[str]:
    network = stack.network
    zone = next((vnet["zone"] for vnet in _vnets(api) if vnet["vnet"] == network.bridge), "localnetwork")
    outer = f"{ZONES}/{zone}/{network.bridge}" + (f"/{network.vlan}" if network.vlan else "")
    return [outer, *([f"{LOCAL_BRIDGES}/{network.inner_bridge}"] if network.isolated else [])]


def gaps(api: Api, host: ProxmoxHostSpec, stack: Stack, *, firewall_off: bool) -> list[Gap]:
    """Return the privileges that the stack needs and that the main token (or, for Sys.Modify, a setup token) lacks."""
    storages = {host.disks: roles.DISKS, host.files: roles.FILES}
    sees_bridges = {"SDN.Audit", "SDN.Use"} & roles.privileges_on(api, LOCAL_BRIDGES)
    bridges = [found for path in bridge_paths(api, stack) for found in _gaps_on_path(api, path, roles.BRIDGES)]
    return [
        *_gaps_on_path(api, "/", roles.DATACENTER),
        *_gaps_on_path(api, f"/nodes/{host.node}", roles.NODES),
        *_vm_gaps(api, stack),
        *(found for name, role in storages.items() for found in _gaps_on_path(api, f"/storage/{name}", role)),
        *([Gap(ZONES, roles.AUDIT, ("SDN.Audit",))] if bridges and not sees_bridges else []),
        *bridges,
        *_setup_gaps(api, host, stack, firewall_off=firewall_off),
    ]


def remedy(api: Api, missing: Sequence[Gap], files: str) -> str:
    """Return instructions for granting the `missing` privileges. `files` names the stack's storage for files."""
    main_gaps = [gap for gap in missing if gap.role != roles.SETUP]
    grants = [(gap.path, gap.role) for gap in main_gaps]
    if main_gaps and not is_own_user(api):
        # The token is on a person's account. A role granted on a path would cancel the rights they inherit there.
        return "\n".join(["make a token for agentvm alone, as root on the node:", *token_commands(api)])
    heading = "run as root on the node:"
    if files != STORAGE and (f"/storage/{files}", roles.FILES) in grants:
        heading = f"if the stack is not up yet, set host.files to {STORAGE} and check again; otherwise {heading}"
    # Without audit rights, the token cannot tell whether the pool or storage exists. Assume so if the role AgentvmPool
    # does, since they are set up together. If that is wrong, `doctor` reports it once the rights are granted.
    hidden = {gap.path for gap in main_gaps if {"Pool.Audit", "Datastore.Audit"} & set(gap.lacking)}
    absent = {gap.path for gap in main_gaps} - (hidden if roles.POOL.name in roles.existing_names(api) else set())
    lines = [line for line in pool_and_storage_commands(api) if _PATH_CREATED_BY[line] in absent]
    lines += grant_commands(api, grants)
    if len(main_gaps) < len(missing):
        lines += [*setup_token.commands(roles.existing_names(api)), setup_token.EXPORT_HINT]
    return "\n".join([heading, *lines])


def grant_commands(api: Api, grants: Sequence[Grant]) -> list[str]:
    # Both the user and the token are granted the role, since a token with privilege separation needs both.
    entries = [f"{roles.grant_command(path, role, USER)} --tokens '{api.token_id}'" for path, role in grants]
    return [*roles.define_commands((role for _, role in grants), roles.existing_names(api)), *entries]


def require_bridge(api: Api, name: str) -> None:
    """Raise if the token may not put a VM on this bridge. Proxmox would refuse only once the VM was half made."""
    if missing := _gaps_on_path(api, f"{LOCAL_BRIDGES}/{name}", roles.BRIDGES):
        raise InputError(f"the token lacks {missing[0]}", remedy(api, missing, STORAGE))


def is_own_user(api: Api) -> bool:
    return api.token_id.partition("!")[0] == USER


def may_rescue(api: Api, vmid: int | None) -> bool:
    return roles.RESCUE.privileges[-1] in roles.privileges_on(api, f"/vms/{vmid}")


def rescue_remedy(api: Api, vmid: int) -> str:
    """Return the instructions that let the token run `exec --rescue` on this VM."""
    if not is_own_user(api):
        return f"grant it on /vms/{vmid}, together with what the token inherits there"
    return "\n".join(["run as root on the node:", *grant_commands(api, [(f"/vms/{vmid}", roles.RESCUE)])])


def _vnets(api: Api) -> list[Entry]:
    try:
        return list(api.get("/cluster/sdn/vnets"))
    except ApiError as error:
        if error.status != 501:  # Status 501 means that the optional SDN package is not installed.
            raise
        return []


def _gaps_on_path(api: Api, path: str, role: Role) -> list[Gap]:
    held = roles.privileges_on(api, path) | _OPTIONAL_PRIVILEGES
    lacking = tuple(name for name in role.privileges if name not in held)
    return [Gap(path, role, lacking)] if lacking else []


def _vm_gaps(api: Api, stack: Stack) -> list[Gap]:
    if not _gaps_on_path(api, "/vms", roles.GUESTS):
        # The token has the role on /vms, but a grant on a single VM would override it, so each VMID is checked.
        return [found for vmid in declared_ids(stack) for found in _gaps_on_path(api, f"/vms/{vmid}", roles.GUESTS)]
    found = [] if "VM.Audit" in roles.privileges_on(api, "/vms") else [Gap("/vms", roles.AUDIT, ("VM.Audit",))]
    found += _gaps_on_path(api, pool.PATH, roles.POOL)
    if not found and not pool.is_visible(api):
        return [Gap(pool.PATH, roles.POOL, ("VM.Allocate",), "since that pool does not exist")]
    return found


def _setup_gaps(api: Api, host: ProxmoxHostSpec, stack: Stack, *, firewall_off: bool) -> list[Gap]:
    """Return a gap if `up` must turn the firewall on or add a bridge, and no token has Sys.Modify for that step."""
    has_consent = isinstance(stack.host, ProxmoxHostSpec) and stack.host.enable_firewall
    needs = {"/": "to turn the datacenter firewall on"} if firewall_off and has_consent else {}
    if stack.network.isolated:
        name, node = stack.network.inner_bridge, f"/nodes/{host.node}"
        if not any(link["iface"] == name and link.get("active") for link in api.get(f"{node}/network")):
            needs[node] = f"to add the bridge {name}"
    unmet = [path for path in needs if not setup_token.find(api, path)]
    return [Gap(path, roles.SETUP, roles.SETUP.privileges, needs[path]) for path in unmet]
