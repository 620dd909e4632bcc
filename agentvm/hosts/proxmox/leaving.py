"""What a stack has on a node beyond Pulumi's resources, and what only the node's admin can take away."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentvm import files, formats
from agentvm.errors import AgentvmError
from agentvm.hosts.proxmox import ca, hardware, keychain, leftovers, pool, privileges, roles, setup_token, tls
from agentvm.hosts.remainder import Remainder
from agentvm.project import StackFiles
from agentvm.spec import ProxmoxHostSpec, Stack

if TYPE_CHECKING:
    from agentvm.hosts.proxmox.host import ProxmoxHost

_SWITCH = "pvesh set /cluster/firewall/options --enable 0"


def remove_rest(host: "ProxmoxHost", stack: Stack) -> list[str]:
    """With no template left, no image is in use. A VM that has run is still refused."""
    removed = [*host.clear_leftovers(stack, []), *host.images.prune(stack)]
    node, bridges = host.node, host.bridges
    for volume in _unloaded_files_elsewhere(host):
        storage = volume.partition(":")[0]
        if "Datastore.Allocate" in roles.held(node.api, f"/storage/{storage}"):
            node.api.delete(f"{node.path}/storage/{storage}/content/{volume}")
            removed.append(volume)
    for bridge in bridges.own():
        if not bridges.obstacles(bridge) and bridges.may_change():
            bridges.remove(bridge)
            removed.append(f"bridge {bridge}")
    return removed


def note_switch(stack: StackFiles, policy_in: str | None) -> None:
    """That `up` turned the datacenter firewall on, and the input policy that it found. The note outlives `destroy`."""
    if not _note(stack).exists():
        files.write(_note(stack), json.dumps({"version": 1, "policy_in": policy_in}))


def remainders(host: "ProxmoxHost", stack: StackFiles, spec: ProxmoxHostSpec) -> list[Remainder]:
    """The token may be gone already, so nothing here needs an answer from the node."""
    plugin = Remainder("Pulumi's Proxmox plugin, if no other project uses it", ("pulumi plugin rm resource proxmoxve",))
    on_node = _bridges_and_files(host, spec) if stack.used else []
    return [*on_node, *_switch(stack, spec), _access(host), *_keychain(stack), plugin]


def _bridges_and_files(host: "ProxmoxHost", spec: ProxmoxHostSpec) -> list[Remainder]:
    found, network = [], f"/nodes/{spec.node}/network"
    with suppress(AgentvmError):
        for bridge in host.bridges.own():
            obstacles = host.bridges.obstacles(bridge)
            why = f"First see to this: {'; '.join(obstacles)}" if obstacles else "The token may not remove it"
            what = f"The bridge {bridge}. {why}. As root on the node, where the second line reloads the network"
            found.append(Remainder(what, (f"pvesh delete {network}/{bridge}", f"pvesh set {network}")))
        if volumes := _unloaded_files_elsewhere(host):
            what = "The stack's files on a storage where the token may not delete. As root on the node"
            found.append(Remainder(what, tuple(shlex.join(["pvesm", "free", volume]) for volume in volumes)))
    return found


def _unloaded_files_elsewhere(host: "ProxmoxHost") -> list[str]:
    """The owner's copy of a guest has that guest's seed in its drive, and would not start without it."""
    loaded = " ".join(str(vm.config().get(hardware.SEED)) for vm in host.node.tagged_vms())
    return [volume for volume in leftovers.files_elsewhere(host.node) if volume not in loaded]


def _switch(stack: StackFiles, spec: ProxmoxHostSpec) -> list[Remainder]:
    caution = "With it off no guest is filtered, another stack's included. As root on the node"
    if not _note(stack).exists():
        what = f"The datacenter firewall's switch, and its input policy of ACCEPT, if `up` set them. {caution}"
        return [Remainder(what, (f"{_SWITCH} --delete policy_in",))] if spec.enable_firewall else []
    found: dict[str, Any] = formats.load(_note(stack), json.loads, "delete it; it only says what `up` found")
    # In one write, as they were set: under another input policy, an admin elsewhere would be locked out.
    policy = f"--policy_in {found['policy_in']}" if found["policy_in"] else "--delete policy_in"
    what = f"The datacenter firewall, which `up` turned on, with an input policy of ACCEPT. {caution}"
    return [Remainder(what, (f"{_SWITCH} {policy}",))]


def _access(host: "ProxmoxHost") -> Remainder:
    token = f"{privileges.USER}!{privileges.TOKEN_NAME}"
    names, lacking = [role.name for role in roles.ALL], []
    with suppress(AgentvmError):
        token = host.api.token_id
        names, lacking = sorted(roles.defined(host.api).intersection(names)), privileges.foundations(host.api)
    user, _, name = token.partition("!")
    commands = [f"pveum user token remove {user} {name}"]
    commands += [f"pveum user delete {user}"] if user == privileges.USER else []
    commands += [f"pveum user delete {setup_token.USER}"] if roles.SETUP.name in names else []
    commands += [f"pveum role delete {role}" for role in names]
    commands += [] if privileges.ADD_POOL in lacking else [f"pveum pool delete {pool.NAME}"]
    commands += [] if privileges.ADD_STORAGE in lacking else [f"pvesm remove {privileges.STORAGE}"]
    return Remainder(
        "The token and what was made for it, if no other stack uses them. As root on the node", (*commands,)
    )


def _keychain(stack: StackFiles) -> list[Remainder]:
    with suppress(AgentvmError):
        if command := keychain.withdrawal(ca.read(tls.pinned_ca(stack))):
            return [Remainder("The cluster's CA in your login keychain, if no other stack uses it", (command,))]
    return []


def _note(stack: StackFiles) -> Path:
    return stack.private("datacenter.json")
