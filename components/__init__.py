"""agentvm's Pulumi components. A wheel ships them as `agentvm.components`."""

from .guest_firewall import ForgeIpSet, GuestFirewall
from .guest_template import GuestTemplate
from .site import Site, plain_errors
from .vms import AgentVm, EgressGateway, VlanBridge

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
