"""agentvm's Pulumi components. A wheel ships them as `agentvm.components`."""

from .guest_firewall import ForgeIpSet, GuestFirewall
from .guest_template import GuestTemplate
from .site import Site, plain_errors
from .vlan_bridge import VlanBridge
from .vms import AgentVm, EgressGateway

__all__ = [
    "AgentVm",
    "EgressGateway",
    "ForgeIpSet",
    "GuestFirewall",
    "GuestTemplate",
    "Site",
    "VlanBridge",
    "plain_errors",
]
