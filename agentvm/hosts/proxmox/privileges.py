"""What the token needs, what it lacks, and the `pveum` lines that grant it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentvm.errors import InputError
from agentvm.hosts.proxmox import pool, roles, setup_token
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.hosts.proxmox.roles import (
    AUDIT,
    BRIDGES,
    DATACENTER,
    DISKS,
    FILES,
    GUESTS,
    NODES,
    POOL,
    RESCUE,
    SETUP,
    Role,
)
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

_PATH_OF = {ADD_POOL: pool.PATH, ADD_STORAGE: f"/storage/{STORAGE}"}
_OPTIONAL = {"Sys.Syslog"}  # Without it, a message cannot quote the firewall's log.


@dataclass(frozen=True)
class Gap:
    path: str
    role: Role
    lacking: tuple[str, ...]
    purpose: str = ""

    @property
    def blinds(self) -> bool:
        """Proxmox leaves out of its listings what a token may not see, as if it were not there."""
        return bool({"Sys.Audit", "VM.Audit", "Datastore.Audit", "SDN.Audit"}.intersection(self.lacking))

    def __str__(self) -> str:
        return f"{', '.join(self.lacking)} on {self.path}" + (f", {self.purpose}" if self.purpose else "")


def lasting_grants(bridges: Iterable[str]) -> list[Grant]:
    """Return all that the lasting token holds. `bridges` are the paths of those that its VMs may join."""
    return [
        ("/", DATACENTER),
        ("/nodes", NODES),
        ("/vms", AUDIT),
        (ZONES, AUDIT),
        (pool.PATH, POOL),
        ("/storage", DISKS),
        (f"/storage/{STORAGE}", FILES),
        *((path, BRIDGES) for path in bridges),
    ]


def token_commands(api: Api | None = None) -> list[str]:
    """Return the lines for root on the node; the last prints the token. `api` tells which of them to leave out."""
    grants = lasting_grants([f"{LOCAL_BRIDGES}/vmbr0"])
    return [
        *(foundations(api) if api else (ADD_POOL, ADD_STORAGE)),
        f"pveum user add {USER}",
        *roles.definitions((role for _, role in grants), roles.defined(api) if api else ()),
        *(roles.granting(path, role, USER) for path, role in grants),
        # The user has no password and no other rights, so there is nothing to separate the token from.
        f"pveum user token add {USER} {TOKEN_NAME} --privsep 0",
    ]


def foundations(api: Api) -> list[str]:
    """Return the lines that make the pool and the storage, less those that the token can see are made."""
    has_storage = any(entry["storage"] == STORAGE for entry in api.get("/storage"))
    return [*([] if pool.is_listed(api) else [ADD_POOL]), *([] if has_storage else [ADD_STORAGE])]


def bridge_paths(api: Api, stack: Stack) -> list[str]:
    network = stack.network
    zone = next((vnet["zone"] for vnet in _vnets(api) if vnet["vnet"] == network.bridge), "localnetwork")
    outer = f"{ZONES}/{zone}/{network.bridge}" + (f"/{network.vlan}" if network.vlan else "")
    return [outer, *([f"{LOCAL_BRIDGES}/{network.inner_bridge}"] if network.isolated else [])]


def gaps(api: Api, host: ProxmoxHostSpec, stack: Stack, *, firewall_off: bool) -> list[Gap]:
    """Return what this stack needs and the token lacks, and what only a setup token should have."""
    storages = {host.disks: DISKS, host.files: FILES}
    sees_bridges = {"SDN.Audit", "SDN.Use"} & roles.held(api, LOCAL_BRIDGES)
    bridges = [found for path in bridge_paths(api, stack) for found in _gap(api, path, BRIDGES)]
    return [
        *_gap(api, "/", DATACENTER),
        *_gap(api, f"/nodes/{host.node}", NODES),
        *_vm_gaps(api, stack),
        *(found for name, role in storages.items() for found in _gap(api, f"/storage/{name}", role)),
        *([Gap(ZONES, AUDIT, ("SDN.Audit",))] if bridges and not sees_bridges else []),
        *bridges,
        *_setup_gaps(api, host, stack, firewall_off=firewall_off),
    ]


def remedy(api: Api, missing: Sequence[Gap], files: str) -> str:
    lasting = [gap for gap in missing if gap.role != SETUP]
    grants = [(gap.path, gap.role) for gap in lasting]
    if lasting and not is_own_user(api):
        # An entry for somebody's own account would replace the rights that they inherit on that path.
        return "\n".join(["make a token for agentvm alone, as root on the node:", *token_commands(api)])
    heading = "run as root on the node:"
    if files != STORAGE and (f"/storage/{files}", FILES) in grants:
        heading = f"for a stack that is not up yet, set host.files to {STORAGE} and ask again; otherwise {heading}"
    # What is hidden from the token most likely exists, once its role does. If not, the next look says so.
    hidden = {gap.path for gap in lasting if {"Pool.Audit", "Datastore.Audit"} & set(gap.lacking)}
    absent = {gap.path for gap in lasting} - (hidden if POOL.name in roles.defined(api) else set())
    lines = [line for line in foundations(api) if _PATH_OF[line] in absent] + mending(api, grants)
    if len(lasting) < len(missing):
        lines += [*setup_token.commands(roles.defined(api)), setup_token.HANDOVER]
    return "\n".join([heading, *lines])


def mending(api: Api, grants: Sequence[Grant]) -> list[str]:
    # A token that was made with separate privileges has only what both it and its user hold.
    entries = [f"{roles.granting(path, role, USER)} --tokens '{api.token_id}'" for path, role in grants]
    return [*roles.definitions((role for _, role in grants), roles.defined(api)), *entries]


def require_bridge(api: Api, name: str) -> None:
    """Refuse a bridge that the token may not put a VM on. Proxmox would, with that VM half made."""
    if missing := _gap(api, f"{LOCAL_BRIDGES}/{name}", BRIDGES):
        raise InputError(f"the token lacks {missing[0]}", remedy(api, missing, STORAGE))


def is_own_user(api: Api) -> bool:
    return api.token_id.partition("!")[0] == USER


def may_rescue(api: Api, vmid: int | None) -> bool:
    return RESCUE.privileges[-1] in roles.held(api, f"/vms/{vmid}")


def rescue_remedy(api: Api, vmid: int) -> str:
    if not is_own_user(api):
        return f"grant it on /vms/{vmid}, together with what the token inherits there"
    return "\n".join(["run as root on the node:", *mending(api, [(f"/vms/{vmid}", RESCUE)])])


def _vnets(api: Api) -> list[dict[str, Any]]:
    try:
        return list(api.get("/cluster/sdn/vnets"))
    except ApiError as error:
        if error.status != 501:  # The SDN's package is optional.
            raise
        return []


def _gap(api: Api, path: str, role: Role) -> list[Gap]:
    held = roles.held(api, path) | _OPTIONAL
    lacking = tuple(name for name in role.privileges if name not in held)
    return [Gap(path, role, lacking)] if lacking else []


def _vm_gaps(api: Api, stack: Stack) -> list[Gap]:
    if not _gap(api, "/vms", GUESTS):
        # The token may change every VM. An entry on one id can still take rights away.
        return [found for vmid in declared_ids(stack) for found in _gap(api, f"/vms/{vmid}", GUESTS)]
    found = [] if "VM.Audit" in roles.held(api, "/vms") else [Gap("/vms", AUDIT, ("VM.Audit",))]
    found += _gap(api, pool.PATH, POOL)
    if not found and not pool.is_listed(api):
        return [Gap(pool.PATH, POOL, ("VM.Allocate",), "since that pool does not exist")]
    return found


def _setup_gaps(api: Api, host: ProxmoxHostSpec, stack: Stack, *, firewall_off: bool) -> list[Gap]:
    has_consent = isinstance(stack.host, ProxmoxHostSpec) and stack.host.enable_firewall
    needs = {"/": "to turn the datacenter firewall on"} if firewall_off and has_consent else {}
    if stack.network.isolated:
        name, node = stack.network.inner_bridge, f"/nodes/{host.node}"
        if not any(link["iface"] == name and link.get("active") for link in api.get(f"{node}/network")):
            needs[node] = f"to add the bridge {name}"
    return [Gap(path, SETUP, SETUP.privileges, why) for path, why in needs.items() if not setup_token.find(api, path)]
