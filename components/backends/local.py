"""The backend for the local host. No Pulumi provider manages QEMU or nftables, so every resource is a step."""

from collections.abc import Sequence

from pulumi import Output, Resource, ResourceOptions

from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe
from agentvm.steps.local import LocalIpSet, LocalRules, LocalTemplate, LocalVmFiles, Namespace

from ..step import StepResource, Steps
from . import TemplateRef, VmRef


class LocalBackend:
    stock_image = None

    def __init__(self, step: Steps) -> None:
        self._step = step

    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        self._namespace = self._step(Namespace, "network", opts)
        return [self._namespace]

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> TemplateRef:
        resource = self._step(LocalTemplate, name, opts, name=recipe.digest, image=image)
        return TemplateRef(recipe.digest, [resource], recipe.digest)

    def vm(self, machine: Machine, template: TemplateRef, seed: StepResource, opts: ResourceOptions) -> VmRef:
        resource = self._step(
            LocalVmFiles,
            machine.name,
            # By default `pulumi up --replace` deletes the old VM last, and with it the directory that the new VM uses.
            opts.merge(ResourceOptions(delete_before_replace=True)),
            identity=machine.identity,
            machine=machine,
            template=template.reference,
            seed=seed.output("path"),
        )
        return VmRef(machine, resource, resource.id)

    def ipset(self, name: str, vm: VmRef, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource:
        inputs = {"vm": vm.instance_id, "machine": vm.machine, "name": ipset, "entries": entries}
        return self._step(LocalIpSet, name, opts, **inputs)

    def rules(self, name: str, vm: VmRef, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        return [self._step(LocalRules, name, opts, vm=vm.instance_id, machine=vm.machine, rules=rules)]

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource:
        # Every link in the namespace is already point-to-point, so the namespace serves as the bridge.
        return self._namespace
