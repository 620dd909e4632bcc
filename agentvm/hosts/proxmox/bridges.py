"""The node's bridges. A bridge is a stack's if its comment is the stack's owner tag; Pulumi's state is not used."""

import re
from collections.abc import Iterable

from agentvm.errors import InputError
from agentvm.hosts.proxmox import hardware, origin
from agentvm.hosts.proxmox.access import setup_token
from agentvm.hosts.proxmox.api import Api, Entry
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.tags import tags_of
from agentvm.hosts.vm import Power

_ADDRESS_KEYS = ("cidr", "cidr6", "address", "address6")


def has_pending_edits(listing: Entry) -> bool:
    """Return whether the node's network has unapplied edits. Ignore comments: they can differ after an undone edit."""
    changed = re.findall(r"^(?!\+\+\+ |--- )[+-](.*)", listing.get("changes") or "", re.MULTILINE)
    return any(line.strip() and not line.lstrip().startswith("#") for line in changed)


def carries_vlan(bridge: Entry, vlan: int) -> bool:
    spans = re.findall(r"(\d+)(?:-(\d+))?", str(bridge.get("bridge_vids", "1-4094")))
    return vlan == 1 or any(int(low) <= vlan <= int(high or low) for low, high in spans)


class Bridges:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._path = f"{node.path}/network"

    def own_names(self) -> list[str]:
        return [interface["iface"] for interface in self._interfaces() if self._is_own(interface)]

    def unapplied_names(self) -> list[str]:
        """List the stack's bridges that are still pending: Proxmox creates them at the next network reload."""
        changes = self._node.api.get_with_metadata(self._path).get("changes") or ""
        added, removed = (re.findall(rf"^{sign}iface (\S+)", changes, re.MULTILINE) for sign in (r"\+", "-"))
        return [name for name in self.own_names() if name in added and name not in removed]

    def is_ready(self, name: str, vlans: Iterable[int]) -> bool:
        """Return whether the stack's bridge is up and carries these VLANs. Raise if `name` is not the stack's."""
        if not (self.has_own(name) and (interface := self._interface(name))):
            return False
        is_up = bool(interface.get("active") and interface.get("bridge_vlan_aware"))
        return is_up and all(carries_vlan(interface, vlan) for vlan in vlans)

    def ensure(self, name: str, vlans: Iterable[int]) -> None:
        """Create or update the stack's bridge. If it is ready already, the node's network is not reloaded."""
        if self.is_ready(name, vlans := sorted(vlans)):
            return
        api = self.setup_api(name)
        if name in self.unapplied_names():
            api.delete(f"{self._path}/{name}")
        self.refuse_pending_edits()
        settings = {"type": "bridge", "autostart": True, "bridge_vlan_aware": True}
        settings |= {"bridge_vids": " ".join(map(str, vlans)), "comments": self._node.tag}
        if self.has_own(name):
            self._require_no_faults(name)
            api.put(f"{self._path}/{name}", **settings)
        else:
            api.post(self._path, iface=name, **settings)
        api.put(self._path)

    def setup_api(self, name: str) -> Api:
        """Return a client that may change the node's network, or raise with the commands that make a setup token."""
        return setup_token.require(self._node.api, self._node.path, f"changing the bridge {name}")

    def may_change(self) -> bool:
        return bool(setup_token.find(self._node.api, self._node.path))

    def has_own(self, name: str) -> bool:
        """Return whether the stack has a bridge of this name. Raise if another interface has the name."""
        if (interface := self._interface(name)) and not self._is_own(interface):
            raise InputError(
                f"{self._node.spec.node} already has an interface {name}, which this stack did not make",
                "choose another name, as network.gateway_bridge: removing that one later could cut the host off",
            )
        return bool(interface)

    def faults(self, name: str) -> list[str]:
        """Describe each setting of the stack's bridge that could connect a guest to anything but its gateway."""
        interfaces = self._interfaces()
        bridge = next((interface for interface in interfaces if interface["iface"] == name), None)
        if not bridge or not self._is_own(bridge):
            return [f"the stack's bridge {name} is gone"]
        faults = [] if bridge.get("bridge_vlan_aware") else [f"{name} is not VLAN-aware"]
        faults += [f"{name} has the port {port}" for port in bridge.get("bridge_ports", "").split() if port != "none"]
        if any(map(bridge.get, _ADDRESS_KEYS)) or {bridge.get("method"), bridge.get("method6")} & {"dhcp", "auto"}:
            faults.append(f"the node has an address on {name}")
        vlans = [it for it in interfaces if it.get("vlan-raw-device") == name or it["iface"].startswith(f"{name}.")]
        return faults + [f"the node has the interface {vlan['iface']} on {name}" for vlan in vlans]

    def foreign_guests(self, name: str) -> list[str]:
        """Describe other people's VMs and containers on this bridge. Stopped ones count: they may start any time."""
        return [
            f"{label} {entry['vmid']} is on {name}, and is not this stack's"
            for kind, label in (("qemu", "VM"), ("lxc", "container"))
            for entry in self._node.api.get(f"{self._node.path}/{kind}")
            if not (entry.get("template") or self._is_ours_or_stopped_copy(entry))
            if self._is_attached(f"{self._node.path}/{kind}/{entry['vmid']}", name)
        ]

    def _is_attached(self, guest_path: str, name: str) -> bool:
        """Return whether the VM or container has a NIC on the bridge `name`, now or after its next start."""
        return any(hardware.has_nic_on(name, config) for config in self._node.api.guest_configs(guest_path))

    def _is_ours_or_stopped_copy(self, entry: Entry) -> bool:
        """Return whether the listed VM is the stack's own, or a stopped clone that the admin made of such a VM."""
        if self._node.tag not in tags_of(entry):
            return False
        vm = self._node.vm(int(entry["vmid"]))
        if entry["status"] != "running" or origin.is_original_witness(vm.id, entry):
            return True
        return bool(self._node.own_vm(vm.id)) or vm.power() is Power.STOPPED

    def is_in_use(self, name: str) -> bool:
        return any(hardware.has_nic_on(name, vm.config()) for vm in self._node.own_vms())

    def require_isolated(self, name: str) -> None:
        """Raise if anything but the stack's VMs is on the bridge. Unplugging it instead could cut the admin off."""
        if self.has_own(name):
            self._require_no_faults(name)
        if foreign := self.foreign_guests(name):
            raise InputError("; ".join(foreign), "move it to another bridge: a guest's only neighbour is the gateway")

    def refuse_pending_edits(self) -> None:
        """Raise if the node has unapplied network edits: reloading the network for our bridge would apply them too."""
        if self._has_pending_edits():
            raise InputError(
                f"{self._node.spec.node} has pending network changes, which a change of our bridge would apply",
                "apply or revert them under System > Network",
            )

    def removal_obstacles(self, name: str) -> list[str]:
        """List the reasons why removing the stack's bridge would affect other people's guests or settings."""
        obstacles = [*self.faults(name), *self.foreign_guests(name)]
        if name not in self.unapplied_names() and self._has_pending_edits():
            obstacles.append("the node has pending network changes")
        return obstacles

    def remove(self, name: str) -> None:
        api = self.setup_api(name)
        # Deleting a bridge that was never applied needs no reload.
        if not (was_unapplied := name in self.unapplied_names()):
            self.refuse_pending_edits()
        api.delete(f"{self._path}/{name}")
        if not was_unapplied:
            api.put(self._path)

    def _require_no_faults(self, name: str) -> None:
        if faults := self.faults(name):
            raise InputError("; ".join(faults), f"undo that change under {self._node.spec.node} > System > Network")

    def _interface(self, name: str) -> Entry | None:
        return next((interface for interface in self._interfaces() if interface["iface"] == name), None)

    def _has_pending_edits(self) -> bool:
        return has_pending_edits(self._node.api.get_with_metadata(self._path))

    def _interfaces(self) -> list[Entry]:
        return list(self._node.api.get(self._path))

    def _is_own(self, interface: Entry) -> bool:
        return str(interface.get("comments", "")).strip() == self._node.tag
