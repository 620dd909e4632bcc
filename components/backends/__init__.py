"""The interface of a backend. The components decide what is made and in which order, and a backend declares it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pulumi import Output, Resource, ResourceOptions

from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe

from ..step import StepResource


@dataclass(frozen=True)
class TemplateRef:
    # This is not an Output, since an unknown value would make Pulumi replace the guests along with the template.
    reference: str
    resources: Sequence[Resource]
    recipe: str  # The recipe's digest, which each VM records when it is created.


@dataclass(frozen=True)
class VmRef:
    machine: Machine
    resource: Resource
    instance_id: Output[str]  # Unique to each VM that is created. A resource with this input is replaced with the VM.


class Backend(Protocol):
    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the resources that must exist before any machine runs, and are deleted after all of them."""

    @property
    def stock_image(self) -> Callable[[str, Recipe, ResourceOptions], Output[str]] | None:
        """A function that has the host download the publisher's image, or None if the bake downloads it."""

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> TemplateRef: ...

    def vm(self, machine: Machine, template: TemplateRef, seed: StepResource, opts: ResourceOptions) -> VmRef:
        """Declare a VM that is created switched off, and is not started."""

    def ipset(self, name: str, vm: VmRef, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource: ...

    def rules(self, name: str, vm: VmRef, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the VM's firewall rules, with the options in `agentvm.policy.OPTIONS`."""

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource: ...
