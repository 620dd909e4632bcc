from collections.abc import Sequence

import pulumi

from agentvm import steps
from agentvm.spec import Machine
from agentvm.steps.step import Step

from .guest_firewall import GuestFirewall
from .guest_template import GuestTemplate
from .site import Site
from .step import StepResource


class ManagedVm(pulumi.ComponentResource):
    """What a guest and the gateway have in common: made, firewalled and only then started."""

    def _boot(self, site: Site, template: GuestTemplate, machine: Machine, links: Sequence[pulumi.Resource]) -> None:
        self._site, self._machine = site, machine
        name = machine.name
        seed = site.step(steps.Seed, name, self._after(*site.foundation), identity=machine.identity, machine=machine)
        self._seed_key = seed.output("host_key")
        self._vm = site.backend.vm(name, machine, template.template, seed, self._after(*template.resources, *links))
        firewall = GuestFirewall(name, site, self._vm, site.deployment.rules(machine), self._after())
        self._started = self._step(steps.Start, firewall.resources, firewall=firewall.text)

    def _deliver(self, step: type[Step], after: Sequence[pulumi.Resource], **inputs: object) -> StepResource:
        boot = self._started.output("boot")
        return self._step(step, [self._started, *after], seed_key=self._seed_key, boot=boot, **inputs)

    def _step(self, step: type[Step], after: Sequence[pulumi.Resource], **inputs: object) -> StepResource:
        follows = {"vm": self._vm.incarnation, "machine": self._machine}
        return self._site.step(step, self._machine.name, self._after(*after), **follows, **inputs)

    def _after(self, *resources: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(resources))
