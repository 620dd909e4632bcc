"""agentvm's Pulumi components. A wheel ships them as `agentvm.components`."""

from .agent_vm import AgentVm
from .egress_gateway import EgressGateway
from .forge_ipset import ForgeIpSet
from .guest_firewall import GuestFirewall
from .guest_template import GuestTemplate
from .site import Site, plain_errors
from .vlan_bridge import VlanBridge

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
