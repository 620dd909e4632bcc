from collections.abc import Sequence

import pulumi

from agentvm import policy, steps
from agentvm.guest import payload
from agentvm.guest.configure import Settings, guest_payload

from .guest_firewall import GuestFirewall
from .guest_template import GuestTemplate
from .site import Site


class AgentVm(pulumi.ComponentResource):
    """The stack's guest of this name: made, firewalled, started, configured and snapshotted, in that order."""

    def __init__(
        self, name: str, site: Site, template: GuestTemplate, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        deployment = site.deployment
        machine, guest = deployment.machine(name), site.stack.guests[name]
        super().__init__("agentvm:index:AgentVm", name, None, opts)

        seed = site.step(steps.Seed, name, self._after(site.foundation), identity=machine.identity, machine=machine)
        vm = site.backend.vm(name, machine, template.template, seed, self._after(template.template.resources))
        firewall = GuestFirewall(name, site, vm, deployment.rules(machine), self._after([]))

        follows = {"vm": vm.incarnation, "machine": machine}
        started = site.step(steps.Start, name, self._after(firewall.resources), firewall=firewall.text, **follows)
        settings = Settings(dns=site.stack.network.dns, sudo=guest.sudo, keys=guest.keys)
        configured = site.step(
            steps.Configure,
            name,
            self._after([started]),
            settings=settings,
            payload=payload.digest(guest_payload(deployment.files, machine, settings)),
            seed_key=seed.output("host_key"),
            **follows,
        )
        site.step(steps.Base, name, self._after([configured]), **follows)

        self.summary = {
            "address": str(machine.address),
            "id": machine.id,
            "egress": guest.egress,
            "exceptions": policy.exceptions(site.stack, name),
        }
        self.register_outputs(self.summary)

    def _after(self, resources: Sequence[pulumi.Resource]) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(resources))
