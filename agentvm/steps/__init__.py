"""Our own resources: what no provider does."""

from agentvm.steps.common import Bake, Base, Claim, Configure, Seed, Start
from agentvm.steps.gateway import ConfigureGateway
from agentvm.steps.local import LocalIpSet, LocalRules, LocalTemplate, LocalVm, Namespace
from agentvm.steps.proxmox import BridgeGuard, DatacenterFirewall, Incarnation
from agentvm.steps.proxmox_site import OwnBridge, PoolMembers
from agentvm.steps.step import Step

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

# How the provider finds the class for a step in Pulumi's state.
BY_KIND: dict[str, type[Step]] = {step.kind: step for step in (globals()[name] for name in __all__)}
