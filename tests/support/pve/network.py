"""A node's interfaces, after pve-manager's API2/Network.pm: edits are pending until a reload."""

import copy
import difflib
import ipaddress
import json
import re

from aiohttp import web
from fakepve.routing import param_error, split_list

from tests.support.pve.core import Core

_BRIDGES = ("bridge", "OVSBridge")


def _render(interfaces):
    for name, options in interfaces.items():
        yield f"iface {name} inet {'static' if 'cidr' in options else 'manual'}\n"
        yield from (f"\t{key.replace('_', '-')} {options[key]}\n" for key in sorted(options) if key != "type")
        yield "\n"


def _refuse_clashes(interfaces, name, options):
    for other, theirs in interfaces.items():
        if other == name:
            continue
        if options.get("gateway") and theirs.get("gateway"):
            raise param_error(gateway=f"Default gateway already exists on interface '{other}'.")
        for port in set(split_list(options.get("bridge_ports"))) & set(split_list(theirs.get("bridge_ports"))):
            raise param_error(bridge_ports=f"{port} is already used on interface '{other}'.")


class Network(Core):
    def _routes_network(self):
        every, one = "/nodes/{node}/network", "/nodes/{node}/network/{iface}"
        return [
            ("GET", every, self._interface_list),
            ("POST", every, self._interface_create),
            ("PUT", every, self._network_reload),
            ("DELETE", every, self._network_revert),
            ("GET", one, self._interface_read),
            ("PUT", one, self._interface_update),
            ("DELETE", one, self._interface_delete),
        ]

    async def _answer(self, request, handler, generic, path_node):
        response = await super()._answer(request, handler, generic, path_node)
        listing = request.method == "GET" and request.path.endswith(f"/nodes/{path_node}/network")
        if listing and response.status == 200 and (changes := self._network_changes(path_node)):
            # The diff comes beside `data`, where proxmoxer does not look.
            return web.json_response(json.loads(response.text) | {"changes": changes})
        return response

    def _network_changes(self, node):
        old, new = list(_render(self.hosts[node].interfaces)), list(_render(self._edited(node)))
        return "".join(difflib.unified_diff(old, new, "/etc/network/interfaces", "/etc/network/interfaces.new"))

    def _edited(self, node):
        host = self.hosts[node]
        return host.interfaces if host.pending is None else host.pending

    def _draft(self, node):
        self.hosts[node].pending = copy.deepcopy(self._edited(node))
        return self.hosts[node].pending

    def _existing(self, v):
        if v["iface"] not in self._edited(v["node"]):
            raise param_error(iface="interface does not exist")
        return self._edited(v["node"])[v["iface"]]

    def _interface_view(self, node, name):
        view = {key: value for key, value in self._edited(node)[name].items() if value}
        view = {"iface": name, "families": ["inet"], "method": "manual", "method6": "manual"} | view
        view["priority"] = 3 + list(self._edited(node)).index(name)
        if "cidr" in view:
            view["address"], _, view["netmask"] = view["cidr"].partition("/")
            view["method"] = "static"
        if "cidr6" in view:
            view["address6"], _, view["netmask6"] = view["cidr6"].partition("/")
            view |= {"method6": "static", "families": ["inet", "inet6"]}
        if "comments" in view:
            view["comments"] = view["comments"].rstrip("\n") + "\n"
        if "mtu" in view:
            view["mtu"] = str(view["mtu"])
        if view["type"] == "bridge":
            view = {"bridge_ports": "", "bridge_stp": "off", "bridge_fd": "0"} | view
            vids = view.pop("bridge_vids", "2-4094")
            if view.get("bridge_vlan_aware"):
                view["bridge_vids"] = " ".join(split_list(vids))
        if view["type"] == "vlan" and (spelt := re.fullmatch(r"(?:(.+)\.|vlan)(\d+)", name)):
            view = {"vlan-raw-device": spelt[1]} | view | {"vlan-id": spelt[2]}
        if name in self.hosts[node].interfaces and self.hosts[node].interfaces[name].get("active", 1):
            view["active"] = 1
        return view

    async def _interface_list(self, v, user):
        node, wanted = v["node"], v.get("type")
        kinds = _BRIDGES if wanted in ("any_bridge", "any_local_bridge") else (wanted,)
        listed = [
            self._interface_view(node, name)
            for name, options in self._edited(node).items()
            if wanted in (None, "include_sdn") or options["type"] in kinds
            if options["type"] not in _BRIDGES or self._sees_bridge(user, name)
        ]
        return listed + (self._vnets(node, user) if wanted in ("any_bridge", "include_sdn", "vnet") else [])

    def _vnets(self, node, user):
        """List vnets as pve-network's `get_local_vnets` does: with no address or zone, and by the zone's rights."""
        return [
            {"iface": name, "type": "vnet", "active": "1", "ipam": 0}
            | {"vlanaware": vnet.get("vlanaware", 0), "comments": vnet.get("alias")}
            for name, vnet in self.hosts[node].vnets.items()
            if {"SDN.Audit", "SDN.Use"} & self.privileges(user, f"/sdn/zones/{vnet['zone']}/{name}").keys()
        ]

    async def _interface_read(self, v, user):
        self._existing(v)
        return self._interface_view(v["node"], v["iface"])

    def _store_interface(self, v, kept):
        options = kept | {key: value for key, value in v.items() if key not in ("node", "iface", "delete")}
        if "address" in options:
            address = f"{options.pop('address')}/{options.pop('netmask', 32)}"
            options["cidr"] = ipaddress.ip_interface(address).with_prefixlen
        _refuse_clashes(self._edited(v["node"]), v["iface"], options)
        self._draft(v["node"])[v["iface"]] = options

    async def _interface_create(self, v, user):
        if v["iface"] in self._edited(v["node"]):
            raise param_error(iface="interface already exists")
        self._store_interface(v, {})

    async def _interface_update(self, v, user):
        # An update that does not repeat the address makes the interface `manual`.
        dropped = ["cidr", *split_list(v.get("delete"))]
        self._store_interface(v, {key: value for key, value in self._existing(v).items() if key not in dropped})

    async def _interface_delete(self, v, user):
        self._existing(v)
        del self._draft(v["node"])[v["iface"]]

    async def _network_revert(self, v, user):
        self.hosts[v["node"]].pending = None

    def _apply_network(self, node):
        self.hosts[node].interfaces, self.hosts[node].pending = self._edited(node), None

    async def _network_reload(self, v, user):
        node = v["node"]
        return await self._run_task(node, "srvreload", "networking", user, lambda: self._apply_network(node))
