"""The data that `doctor`'s checks share."""

from dataclasses import dataclass
from functools import cached_property

from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.proxmox.datacenter import is_enabled
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.survey import Survey
from agentvm.spec import ProxmoxHostSpec, Stack


@dataclass(frozen=True)
class Context:
    api: Api
    stack: Stack
    host: ProxmoxHostSpec
    cluster: Survey
    node: Node

    @cached_property
    def firewall_options(self) -> Entry | ApiError:
        """Return the datacenter firewall's options, or the error from reading them, which one check then reports."""
        try:
            return dict(self.api.get("/cluster/firewall/options"))
        except ApiError as error:
            return error

    @property
    def firewall_off(self) -> bool:
        return not isinstance(self.firewall_options, ApiError) and not is_enabled(self.firewall_options)

    @property
    def may_have_hidden_objects(self) -> bool:
        """Return whether Proxmox may be hiding objects from the token, which would make the other checks wrong."""
        try:
            return any(gap.hides_objects for gap in self.gaps)
        except ApiError:
            return True

    @cached_property
    def gaps(self) -> list[privileges.Gap]:
        return privileges.gaps(self.api, self.host, self.stack, firewall_off=self.firewall_off)
