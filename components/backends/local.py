"""QEMU and nftables in a namespace. No provider does these, so each is a step."""

from collections.abc import Sequence

from pulumi import Output, Resource, ResourceOptions

from agentvm import steps
from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe

from ..step import StepResource, Steps
from .protocol import Template, Vm


class LocalBackend:
    def __init__(self, step: Steps) -> None:
        self._step = step

    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        self._namespace = self._step(steps.Namespace, "network", opts)
        return [self._namespace]

    def stock_image(self, name: str, recipe: Recipe, opts: ResourceOptions) -> None:
        return None

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> Template:
        resource = self._step(steps.LocalTemplate, name, opts, name=recipe.digest, image=image)
        return Template(recipe.digest, [resource], recipe.digest)

    def vm(self, name: str, machine: Machine, template: Template, seed: StepResource, opts: ResourceOptions) -> Vm:
        resource = self._step(
            steps.LocalVm,
            name,
            # `--replace` asks no provider, and would adopt the old VM's directory and then delete it.
            opts.merge(ResourceOptions(delete_before_replace=True)),
            identity=machine.identity,
            machine=machine,
            template=template.reference,
            seed=seed.output("path"),
        )
        return Vm(machine, resource, resource.id)

    def ipset(self, name: str, vm: Vm, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource:
        return self._step(
            steps.LocalIpSet, name, opts, vm=vm.incarnation, machine=vm.machine, name=ipset, entries=entries
        )

    def rules(self, name: str, vm: Vm, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        return [self._step(steps.LocalRules, name, opts, vm=vm.incarnation, machine=vm.machine, rules=rules)]

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource:
        # Every link in the namespace is point-to-point already, which is what the VLANs are for.
        return self._namespace
