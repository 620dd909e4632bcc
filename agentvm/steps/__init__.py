"""The steps: agentvm's own Pulumi resources, for the work that no Pulumi provider does.

Two things are steps although the Proxmox provider has a resource for them. Its datacenter firewall would overwrite the
other options, and its bridge would need `Sys.Modify` and a network reload at each `destroy` and `up`.

`Pulumi.yaml` sets `refresh: always`. During the refresh a step's `inspect` reports drift, and `up` applies it again.

Pulumi's state stores each resource's name, and each step's `kind` and inputs. Changing any of these breaks users'
stacks, and a new input needs a default. A step's class can be renamed freely.
"""

from agentvm.steps.authority import MakeAuthority
from agentvm.steps.common import Bake, StackOwnership
from agentvm.steps.local import LocalIpSet, LocalRules, LocalTemplate, LocalVmFiles, Namespace
from agentvm.steps.machine import BaseSnapshot, Configure, ConfigureGateway, Seed, Start
from agentvm.steps.ports import ForwardedPorts
from agentvm.steps.proxmox import BridgeGuard, DatacenterFirewall, OwnBridge, PoolMembers, VmInstance
from agentvm.steps.step import Step

_COMMON = (Bake, BaseSnapshot, StackOwnership, Configure, ConfigureGateway, ForwardedPorts, MakeAuthority, Seed, Start)
_LOCAL = (LocalIpSet, LocalRules, LocalTemplate, LocalVmFiles, Namespace)
_PROXMOX = (BridgeGuard, DatacenterFirewall, VmInstance, OwnBridge, PoolMembers)
# The provider looks up a step's class here, by the kind that Pulumi's state stores.
BY_KIND: dict[str, type[Step]] = {step.kind: step for step in (*_COMMON, *_LOCAL, *_PROXMOX)}
