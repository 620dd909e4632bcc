"""What the components ask of a backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pulumi import Output, Resource, ResourceOptions

from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe

from ..step import StepResource


@dataclass(frozen=True)
class Template:
    # Plain, not an Output: an unknown value would make Pulumi replace the guests with the template.
    reference: str
    resources: Sequence[Resource]
    recipe: str  # Its digest, which each VM keeps from its birth.


@dataclass(frozen=True)
class Vm:
    machine: Machine
    resource: Resource
    incarnation: Output[str]  # Differs for each VM that is made. What takes it as an input follows the VM.


class Backend(Protocol):
    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        """What must be in place before any machine runs, and outlast them all."""

    def stock_image(self, name: str, recipe: Recipe, opts: ResourceOptions) -> Output[str] | None:
        """The publisher's image, where the host and not the bake has to fetch it."""

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> Template: ...

    def vm(self, name: str, machine: Machine, template: Template, seed: StepResource, opts: ResourceOptions) -> Vm:
        """Made switched off, and left so."""

    def ipset(self, name: str, vm: Vm, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource: ...

    def rules(self, name: str, vm: Vm, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        """The rules, under `agentvm.policy.OPTIONS`."""

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource: ...
