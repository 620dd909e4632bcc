"""The node's bridges. A stack's own have its owner tag as their comment, and outlive its Pulumi state."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentvm.errors import InputError
from agentvm.hosts.proxmox import hardware, setup_token
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.tags import tags_of
from agentvm.hosts.vm import Power

_ADDRESSES = ("cidr", "cidr6", "address", "address6")


def has_edits(listing: Mapping[str, Any]) -> bool:
    """Of the whole reply that lists a node's interfaces. An edit that was undone can leave Proxmox's own comments."""
    changed = re.findall(r"^(?!\+\+\+ |--- )[+-](.*)", listing.get("changes") or "", re.MULTILINE)
    return any(line.strip() and not line.lstrip().startswith("#") for line in changed)


def carries(bridge: Mapping[str, Any], vlan: int) -> bool:
    spans = re.findall(r"(\d+)(?:-(\d+))?", str(bridge.get("bridge_vids", "1-4094")))
    return vlan == 1 or any(int(low) <= vlan <= int(high or low) for low, high in spans)


class Bridges:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._path = f"{node.path}/network"

    def own(self) -> list[str]:
        return [link["iface"] for link in self._links() if self._is_own(link)]

    def drafts(self) -> list[str]:
        """Those of the stack's own that were written down, and that no reload has applied."""
        changes = self._node.api.envelope(self._path).get("changes") or ""
        added, removed = (re.findall(rf"^{sign}iface (\S+)", changes, re.MULTILINE) for sign in (r"\+", "-"))
        return [name for name in self.own() if name in added and name not in removed]

    def is_ready(self, name: str, vlans: Iterable[int]) -> bool:
        """Whether the stack has this bridge, up and with these VLANs. Anybody else's is refused."""
        if not (self.claim(name) and (link := self._link(name))):
            return False
        return bool(link.get("active") and link.get("bridge_vlan_aware")) and all(carries(link, vlan) for vlan in vlans)

    def ensure(self, name: str, vlans: Iterable[int]) -> None:
        """Add the bridge or bring it up to date. One that is ready is adopted, with no write and no reload."""
        if self.is_ready(name, vlans := sorted(vlans)):
            return
        api = self.authority(name)
        if name in self.drafts():
            api.delete(f"{self._path}/{name}")
        self.refuse_pending_edits()
        settings = {"type": "bridge", "autostart": True, "bridge_vlan_aware": True}
        settings |= {"bridge_vids": " ".join(map(str, vlans)), "comments": self._node.tag}
        if self.claim(name):
            self._refuse_faults(name)
            api.put(f"{self._path}/{name}", **settings)
        else:
            api.post(self._path, iface=name, **settings)
        api.put(self._path)

    def authority(self, name: str) -> Api:
        """Return a client that may change the node's network, or refuse with the lines that make one."""
        return setup_token.require(self._node.api, self._node.path, f"changing the bridge {name}")

    def may_change(self) -> bool:
        return bool(setup_token.find(self._node.api, self._node.path))

    def claim(self, name: str) -> bool:
        """Whether the stack has this bridge. Anybody else's is refused."""
        if (link := self._link(name)) and not self._is_own(link):
            raise InputError(
                f"{self._node.spec.node} already has an interface {name}, which this stack did not make",
                "choose another name, as network.gateway_bridge: removing that one later could cut the host off",
            )
        return bool(link)

    def faults(self, name: str) -> list[str]:
        """How the node has made this bridge more than a set of separate links."""
        links = self._links()
        bridge = next((link for link in links if link["iface"] == name), None)
        if not bridge or not self._is_own(bridge):
            return [f"the stack's bridge {name} is gone"]
        faults = [] if bridge.get("bridge_vlan_aware") else [f"{name} is not VLAN-aware"]
        faults += [f"{name} has the port {port}" for port in bridge.get("bridge_ports", "").split() if port != "none"]
        if any(map(bridge.get, _ADDRESSES)) or {bridge.get("method"), bridge.get("method6")} & {"dhcp", "auto"}:
            faults.append(f"the node has an address on {name}")
        vlans = [link for link in links if name == link.get("vlan-raw-device") or link["iface"].startswith(f"{name}.")]
        return faults + [f"the node has the interface {link['iface']} on {name}" for link in vlans]

    def strangers(self, name: str) -> list[str]:
        """Others' VMs and containers on this bridge. One that is off counts: nothing tells us when it starts."""
        return [
            f"{label} {entry['vmid']} is on {name}, and is not this stack's"
            for kind, label in (("qemu", "VM"), ("lxc", "container"))
            for entry in self._node.api.get(f"{self._node.path}/{kind}")
            if not (entry.get("template") or self._is_ours_or_idle_copy(entry))
            if any(hardware.is_on(name, config) for config in self._configs(f"{kind}/{entry['vmid']}"))
        ]

    def _is_ours_or_idle_copy(self, entry: Mapping[str, Any]) -> bool:
        """The owner's copy of a guest is born on this bridge. It is a fault only while it runs, as that guest."""
        if self._node.tag not in tags_of(entry):
            return False
        vm = self._node.vm(int(entry["vmid"]))
        return entry["status"] != "running" or bool(self._node.own(vm.id)) or vm.power() is Power.STOPPED

    def is_in_use(self, name: str) -> bool:
        return any(hardware.is_on(name, vm.config()) for vm in self._node.own_vms())

    def refuse_neighbours(self, name: str) -> None:
        """Never undone for the admin: by now a port or an address may be the way to the node."""
        if self.claim(name):
            self._refuse_faults(name)
        if strangers := self.strangers(name):
            raise InputError("; ".join(strangers), "move it to another bridge: a guest's only neighbour is the gateway")

    def refuse_pending_edits(self) -> None:
        """A reload applies every pending edit, whoever made it."""
        if self._is_edited():
            raise InputError(
                f"{self._node.spec.node} has pending network changes, which a change of our bridge would apply",
                "apply or revert them under System > Network",
            )

    def obstacles(self, name: str) -> list[str]:
        """Return why this bridge of the stack's own cannot be removed without touching what is somebody else's."""
        edits = [] if name in self.drafts() or not self._is_edited() else ["the node has pending network changes"]
        return [*self.faults(name), *self.strangers(name), *edits]

    def remove(self, name: str) -> None:
        api = self.authority(name)
        # Taking back an edit of our own needs no reload.
        if not (only_drafted := name in self.drafts()):
            self.refuse_pending_edits()
        api.delete(f"{self._path}/{name}")
        if not only_drafted:
            api.put(self._path)

    def _refuse_faults(self, name: str) -> None:
        if faults := self.faults(name):
            raise InputError("; ".join(faults), f"undo that under {self._node.spec.node} > System > Network")

    def _link(self, name: str) -> dict[str, Any] | None:
        return next((link for link in self._links() if link["iface"] == name), None)

    def _is_edited(self) -> bool:
        return has_edits(self._node.api.envelope(self._path))

    def _configs(self, guest: str) -> Iterator[dict[str, Any]]:
        """As it runs, and as it will next start."""
        try:
            for current in (True, False):
                yield self._node.api.get(f"{self._node.path}/{guest}/config", current=current)
        except ApiError as error:
            if not error.missing:
                raise

    def _links(self) -> list[dict[str, Any]]:
        links: list[dict[str, Any]] = self._node.api.get(self._path)
        return links

    def _is_own(self, link: dict[str, Any]) -> bool:
        return str(link.get("comments", "")).strip() == self._node.tag
