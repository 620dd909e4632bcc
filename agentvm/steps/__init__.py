"""Our own resources: what no provider does. The provider finds a step here by its name."""

from agentvm.steps.common import Bake, Base, Claim, Configure, Seed, Start
from agentvm.steps.gateway import ConfigureGateway
from agentvm.steps.local import LocalIpSet, LocalRules, LocalTemplate, LocalVm, Namespace
from agentvm.steps.proxmox import BridgeGuard, DatacenterFirewall, Incarnation
from agentvm.steps.proxmox_site import OwnBridge, PoolMembers

__all__ = [
    "Bake",
    "Base",
    "BridgeGuard",
    "Claim",
    "Configure",
    "ConfigureGateway",
    "DatacenterFirewall",
    "Incarnation",
    "LocalIpSet",
    "LocalRules",
    "LocalTemplate",
    "LocalVm",
    "Namespace",
    "OwnBridge",
    "PoolMembers",
    "Seed",
    "Start",
]
