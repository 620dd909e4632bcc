"""The interface of a backend, which declares one kind of host's resources. The components decide what to make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pulumi import Output, Resource, ResourceOptions

from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe

from ..step import StepResource


@dataclass(frozen=True)
class TemplateRef:
    # Not an Output: that is unknown while Pulumi replaces the template, so it would replace the guests too.
    reference: str
    resources: Sequence[Resource]
    recipe: str  # The recipe's digest, which each VM records when it is created.


@dataclass(frozen=True)
class VmRef:
    machine: Machine
    resource: Resource
    instance_id: Output[str]  # Unique to each VM created. A resource with this input is replaced when the VM is.


class Backend(Protocol):
    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the resources that must exist before any machine runs, and are deleted after all of them."""

    @property
    def stock_image(self) -> Callable[[str, Recipe, ResourceOptions], Output[str]] | None:
        """A function that has the host download the stock cloud image, or None if the Bake step gets it itself."""

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> TemplateRef: ...

    def vm(self, machine: Machine, template: TemplateRef, seed: StepResource, opts: ResourceOptions) -> VmRef:
        """Declare a VM that stays switched off after it is created."""

    def ipset(self, name: str, vm: VmRef, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource: ...

    def rules(self, name: str, vm: VmRef, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the VM's firewall rules, with the options in `agentvm.policy.OPTIONS`."""

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource: ...
