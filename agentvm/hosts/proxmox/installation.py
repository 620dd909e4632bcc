"""Removing what a stack has on a node outside Pulumi's state, and listing the commands that the admin must run."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentvm import files, formats
from agentvm.engine.resources import Resource
from agentvm.errors import AgentvmError
from agentvm.hosts.host import ManualStep
from agentvm.hosts.proxmox import orphans, templates
from agentvm.hosts.proxmox.access import pool, privileges, roles, setup_token
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.images import ProxmoxImages
from agentvm.hosts.proxmox.trust import ca, keychain, tls
from agentvm.project import StackFiles
from agentvm.spec import ProxmoxHostSpec, Stack

_FIREWALL_RECORD = "datacenter.json"
_TURN_FIREWALL_OFF = "pvesh set /cluster/firewall/options --enable 0"


@dataclass(frozen=True)
class ProxmoxInstallation:
    connection: Connection
    images: ProxmoxImages

    def clear_leftovers(self, stack: Stack, state: Sequence[Resource]) -> list[str]:
        return orphans.clear(self.connection.node, self.connection.stack, stack, state)

    def machines_in_use(self) -> list[str]:
        return [f"VM {vm.id}" for vm in self.connection.node.own_vms() if orphans.may_hold_work(vm)]

    def remove_remaining(self, stack: Stack) -> list[str]:
        # `clear_leftovers` goes first, and raises if a VM may hold work. With no template VM, `prune` keeps no image.
        node, bridges = self.connection.node, self.connection.bridges
        removed = self.clear_leftovers(stack, [])
        removed += [f"VM {vmid}" for vmid in templates.remove_all(node)]
        removed += self.images.prune(stack)
        for volume in _unused_files_on_other_storages(self.connection):
            storage = volume.partition(":")[0]
            if "Datastore.Allocate" in roles.privileges_on(node.api, f"/storage/{storage}"):
                node.api.delete(f"{node.path}/storage/{storage}/content/{volume}")
                removed.append(volume)
        for bridge in bridges.own_names():
            if not bridges.removal_obstacles(bridge) and bridges.may_change():
                bridges.remove(bridge)
                removed.append(f"bridge {bridge}")
        return removed

    def manual_steps(self) -> list[ManualStep]:
        # The API token may have been deleted already, so building this list must work even if API calls fail.
        stack, spec = self.connection.stack, self.connection.spec
        what = "Pulumi's Proxmox plugin, if no other project uses it"
        plugin = ManualStep(what, ("pulumi plugin rm resource proxmoxve",))
        on_node = _bridge_and_file_steps(self.connection) if stack.used else []
        return [*on_node, *_firewall_steps(stack, spec), _token_step(self.connection), *_keychain_steps(stack), plugin]


def record_firewall_turned_on(stack: StackFiles, policy_in: str | None) -> None:
    """Record that `up` turned the datacenter firewall on, and its earlier input policy. `destroy` keeps the record."""
    if not (record := stack.private(_FIREWALL_RECORD)).exists():
        files.write(record, json.dumps({"version": 1, "policy_in": policy_in}))


def _bridge_and_file_steps(connection: Connection) -> list[ManualStep]:
    found, network = [], f"/nodes/{connection.spec.node}/network"
    with suppress(AgentvmError):
        for bridge in connection.bridges.own_names():
            obstacles = connection.bridges.removal_obstacles(bridge)
            why = f"First resolve this: {'; '.join(obstacles)}" if obstacles else "The token may not remove it"
            what = f"The bridge {bridge}. {why}. As root on the node, where the second line reloads the network"
            found.append(ManualStep(what, (f"pvesh delete {network}/{bridge}", f"pvesh set {network}")))
        if volumes := _unused_files_on_other_storages(connection):
            what = "The stack's files on a storage where the token may not delete. As root on the node"
            found.append(ManualStep(what, tuple(shlex.join(["pvesm", "free", volume]) for volume in volumes)))
    return found


def _unused_files_on_other_storages(connection: Connection) -> list[str]:
    return sorted(set(orphans.files_elsewhere(connection.node)) - connection.node.seeds_in_use())


def _firewall_steps(stack: StackFiles, spec: ProxmoxHostSpec) -> list[ManualStep]:
    caution = "With it off no guest is filtered, another stack's included. As root on the node"
    if not (record := stack.private(_FIREWALL_RECORD)).exists():
        what = f"The datacenter firewall's switch, and its input policy of ACCEPT, if `up` set them. {caution}"
        return [ManualStep(what, (f"{_TURN_FIREWALL_OFF} --delete policy_in",))] if spec.enable_firewall else []
    found: dict[str, Any] = formats.load(record, json.loads, "delete it; it only records the earlier input policy")
    # Restore the input policy in the command that turns the firewall off. Done earlier, it could lock the admin out.
    policy = f"--policy_in {found['policy_in']}" if found["policy_in"] else "--delete policy_in"
    what = f"The datacenter firewall, which `up` turned on, with an input policy of ACCEPT. {caution}"
    return [ManualStep(what, (f"{_TURN_FIREWALL_OFF} {policy}",))]


def _token_step(connection: Connection) -> ManualStep:
    token = f"{privileges.USER}!{privileges.TOKEN_NAME}"
    names, lacking = [role.name for role in roles.ALL], []
    with suppress(AgentvmError):
        token = connection.api.token_id
        names = sorted(roles.existing_names(connection.api).intersection(names))
        lacking = privileges.pool_and_storage_commands(connection.api)
    user, _, name = token.partition("!")
    commands = [f"pveum user token remove {user} {name}"]
    commands += [f"pveum user delete {user}"] if user == privileges.USER else []
    commands += [f"pveum user delete {setup_token.USER}"] if roles.SETUP.name in names else []
    commands += [f"pveum role delete {role}" for role in names]
    commands += [] if privileges.ADD_POOL in lacking else [f"pveum pool delete {pool.NAME}"]
    commands += [] if privileges.ADD_STORAGE in lacking else [f"pvesm remove {privileges.STORAGE}"]
    what = "The token and what was made for it, if no other stack uses them. As root on the node"
    return ManualStep(what, tuple(commands))


def _keychain_steps(stack: StackFiles) -> list[ManualStep]:
    with suppress(AgentvmError):
        if command := keychain.removal_command(ca.read(tls.pinned_ca(stack))):
            return [ManualStep("The cluster's CA in your login keychain, if no other stack uses it", (command,))]
    return []
