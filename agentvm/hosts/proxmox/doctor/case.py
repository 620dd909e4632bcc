"""What a check looks at: the stack beside the cluster."""

from dataclasses import dataclass
from functools import cached_property

from agentvm.hosts.proxmox import privileges
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.bridges import Bridges
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.survey import Entry, Survey
from agentvm.spec import ProxmoxHostSpec, Stack


@dataclass(frozen=True)
class Case:
    stack: Stack
    host: ProxmoxHostSpec
    cluster: Survey
    node: Node

    @property
    def bridges(self) -> Bridges:
        return Bridges(self.node)

    @cached_property
    def firewall(self) -> Entry | ApiError:
        """The datacenter's options, or why they cannot be read. Only one check should report that."""
        try:
            return dict(self.cluster.api.get("/cluster/firewall/options"))
        except ApiError as error:
            return error

    @property
    def firewall_off(self) -> bool:
        return not isinstance(self.firewall, ApiError) and str(self.firewall.get("enable")) != "1"

    @property
    def is_blind(self) -> bool:
        """Whether the token may see too little for the checks to be believed."""
        try:
            return any(gap.blinds for gap in self.gaps)
        except ApiError:
            return True

    @cached_property
    def gaps(self) -> list[privileges.Gap]:
        return privileges.gaps(self.cluster.api, self.host, self.stack, firewall_off=self.firewall_off)
