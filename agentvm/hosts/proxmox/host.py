"""The Proxmox implementation of `Host`, with its `Sharing` and `Plugin` capabilities."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Network

from agentvm import files, readings
from agentvm.finding import Finding
from agentvm.hosts.host import Obstacle
from agentvm.hosts.probe_targets import ProbeTargets
from agentvm.hosts.proxmox import doctor, removal, tags, templates
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.images import ProxmoxImages
from agentvm.hosts.proxmox.installation import ProxmoxInstallation
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.probe_targets import DeclaredTargets
from agentvm.hosts.proxmox.trust import destinations, keychain, tls
from agentvm.hosts.proxmox.vm import ProxmoxVm
from agentvm.hosts.proxmox.witness import ProxmoxWitness
from agentvm.policy import Ranges, Ruleset
from agentvm.policy.ranges import ALWAYS_LOCAL, subtract_ranges
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine, ProxmoxHostSpec, Stack


class ProxmoxHost(Connection):
    has_decoys = False
    keeps_open_connections = True  # Proxmox accepts established connections before it looks at any rule.
    system_needs = None

    def __init__(self, stack: StackFiles, spec: ProxmoxHostSpec, token: str | None = None) -> None:
        super().__init__(stack, spec, token)
        self.witness = ProxmoxWitness(self)
        self.images = ProxmoxImages(self, self.witness)
        self.installation = ProxmoxInstallation(self, self.images)
        self.sharing = ProxmoxSharing(self)
        self.plugin = ProxmoxPlugin(self)

    def vm(self, machine: Machine) -> ProxmoxVm:
        return ProxmoxVm(self, machine)

    def describe(self) -> str:
        return f"Proxmox node {self.spec.node} at {self.spec.endpoint}"

    def diagnose(self, stack: Stack) -> list[Finding]:
        # Give a new stack a dummy owner id: reading the real one would create the stack's keys, and mark it as in use.
        is_new = not (self.stack.used or self.stack.joined)
        return doctor.diagnose(self.api, stack, tags.NOBODY if is_new else Identity(self.stack).owner)

    def engine_variables(self) -> dict[str, str]:
        self.require_trusted_endpoint()
        if not (ca_file := tls.pinned_ca(self.stack)).exists():
            return {}
        files.write(bundle := tls.bundle_file(self.stack), tls.bundle(ca_file))
        return {"SSL_CERT_FILE": str(bundle)}

    def site_ranges(self) -> Ranges:
        return subtract_ranges(tuple(self._unowned_node.networks()), ALWAYS_LOCAL)

    def own_addresses(self) -> Ranges:
        return tuple(map(IPv4Network, self._unowned_node.cluster_addresses()))

    def is_online(self) -> bool:
        return True

    @contextmanager
    def probe_targets(self, stack: Stack, machine: Machine) -> Iterator[ProbeTargets]:
        with ExitStack() as resources:
            yield DeclaredTargets(self.spec.endpoint, stack, machine, resources)

    @property
    def _unowned_node(self) -> Node:
        """The node, for questions about no VM. Unlike `node`, this does not make a new stack's keys and tag."""
        return Node(self.api, self.spec, tags.NOBODY)


@dataclass(frozen=True)
class ProxmoxSharing:
    connection: Connection

    def try_token(self, token: str) -> None:
        spec = self.connection.spec
        destinations.client(self.connection.stack, spec.endpoint, token).get(f"/nodes/{spec.node}/status")

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        self.connection.node.require(machine).firewall.set_callers(rules)

    def is_unlisted_caller(self, machine: Machine) -> bool:
        return self.connection.route.is_unlisted_caller(machine.first_hop.address)

    def ssh_obstacle(self, machine: Machine) -> Obstacle | None:
        return self.connection.route.obstacle(machine.first_hop.address)


@dataclass(frozen=True)
class ProxmoxPlugin:
    connection: Connection

    def prepare(self) -> None:
        self.connection.require_trusted_endpoint()
        keychain.add_ca(self.connection.spec.endpoint, tls.pinned_ca(self.connection.stack))

    @readings.shared()
    def finish_deletions(self) -> None:
        removal.report_deletions(self.connection.stack, self.connection.node)
        templates.remove_unneeded(self.connection.node)
