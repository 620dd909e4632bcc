"""The API calls that describe a node: its status, version, services and certificates."""

import dataclasses
import time

from fakepve.routing import ok

from tests.support.pve import certificates
from tests.support.pve.core import GIB, Core


@dataclasses.dataclass
class Host:
    interfaces: dict
    # /etc/network/interfaces.new: None unless there are edits that await a reload.
    pending: dict | None = None
    # The SDN's applied vnets, by name: {"zone": ..., "alias": ..., "vlanaware": ...}.
    vnets: dict = dataclasses.field(default_factory=dict)
    memory: int = 32 * GIB
    # What the host itself takes. The ZFS cache and running VMs come on top.
    memory_used: int = 2 * GIB
    arc: int = 0
    cpus: int = 8
    kvm: bool = True
    # Where its web interface is, if a test has to reach it there.
    loopback: str | None = None
    stopped_services: set = dataclasses.field(default_factory=set)

    @property
    def address(self):
        """Return the address of the node's name, which the installer sets to the one that has the gateway."""
        routed = [options for options in self.interfaces.values() if options.get("gateway")]
        return (routed or [self.interfaces.get("vmbr0", {})])[0].get("cidr", "").partition("/")[0]


def _fresh_host(number, zfs):
    bridge = {"type": "bridge", "autostart": 1, "bridge_ports": "eno1"}
    bridge |= {"cidr": f"192.168.1.{10 + number}/24", "gateway": "192.168.1.1"}
    return Host({"eno1": {"type": "eth"}, "vmbr0": bridge}, arc=3 * GIB if zfs else 0)


class Nodes(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.version = "9.2.11"
        self.hosts = {name: _fresh_host(n, settings.zfs) for n, name in enumerate(settings.nodes)}
        self.ca_file = settings.directory / "pve-root-ca.pem"

    def _routes_nodes(self):
        return [
            ("GET", "/nodes/{node}/status", self._node_status),
            ("GET", "/nodes/{node}/rrddata", self._node_rrd),
            ("GET", "/nodes/{node}/version", self._node_version),
            ("GET", "/nodes/{node}/certificates/info", self._node_certificates),
            ("GET", "/nodes/{node}/services/{service}/state", self._service_state),
        ]

    def _memory(self, node):
        host = self.hosts[node]
        running = [vm for vm in self.vms if vm.node == node and vm.status == "running"]
        used = host.memory_used + host.arc + sum(self._vm_usage(vm)["maxmem"] for vm in running)
        used = min(used, host.memory)
        return {
            "total": host.memory,
            "used": used,
            "free": host.memory - used,
            "available": host.memory - used,
        }

    async def _node_status(self, v, user):
        host = self.hosts[v["node"]]
        cpus = host.cpus
        status = {
            "memory": self._memory(v["node"]),
            "pveversion": f"pve-manager/{self.version}/0123456789abcdef",
            "cpuinfo": {"cpus": cpus, "cores": cpus, "sockets": 1, "model": "Fake CPU", "hvm": "1" if host.kvm else ""},
        }
        return self._complete("/nodes/{node}/status", status, node=v["node"])

    async def _node_rrd(self, v, user):
        # The size of the ZFS cache is reported here, not in the node's status.
        memory = self._memory(v["node"])
        sample = {f"mem{key}": memory[key] for key in ("total", "used", "available")}
        return [sample | {"time": int(time.time()) // 60 * 60, "arcsize": self.hosts[v["node"]].arc}]

    async def _service_state(self, v, user):
        stopped = v["service"] in self.hosts[v["node"]].stopped_services
        state = (
            {"state": "dead", "active-state": "inactive"} if stopped else {"state": "running", "active-state": "active"}
        )
        return state | {"service": v["service"], "name": v["service"], "desc": v["service"], "unit-state": "enabled"}

    async def _node_version(self, v, user):
        return {
            "version": self.version,
            "release": self.version.rpartition(".")[0],
            "repoid": "0123456789abcdef",
        }

    async def _version(self, request):
        return await self._checked(request, self._node_version)

    async def _node_certificates(self, v, user):
        return [certificates.describe(path) for path in (self.ca_file, self.ca_file.with_name("pve-ssl.pem"))]

    async def _nodes(self, request):
        async def listing(v, user):
            return [self._node_entry(node, user) for node in self.nodes]

        return await self._checked(request, listing)

    def _node_entry(self, node, user):
        online = self.nodes[node]["online"]
        entry = {"node": node, "id": f"node/{node}", "type": "node", "level": ""}
        entry["status"] = "online" if online else "offline"
        entry["ssl_fingerprint"] = certificates.describe(self.ca_file.with_name("pve-ssl.pem"))["fingerprint"]
        if online and self.allowed(user, f"/nodes/{node}", "Sys.Audit"):
            memory = self._memory(node)
            entry |= self._node_stats(online)
            entry |= {"mem": memory["used"], "maxmem": memory["total"], "maxcpu": self.hosts[node].cpus}
        return entry

    async def _cluster_status(self, request):
        await self._checked(request, self._node_version)  # Only the permission check is wanted.
        clustered = len(self.nodes) > 1
        members = [
            {"type": "node", "id": f"node/{name}", "name": name, "nodeid": n + clustered, "level": ""}
            | {
                "ip": self.hosts[name].loopback or self.hosts[name].address,
                "online": int(state["online"]),
                "local": int(name == self.node),
            }
            for n, (name, state) in enumerate(self.nodes.items())
        ]
        cluster = {"type": "cluster", "id": "cluster", "name": self.cluster_name, "version": 1}
        cluster |= {"nodes": len(members), "quorate": int(self.quorate)}
        return ok([cluster, *members] if clustered else members)
