import pulumi

from agentvm import policy, steps
from agentvm.guest import payload
from agentvm.guest.configure import Settings, guest_payload

from .egress_gateway import EgressGateway
from .guest_template import GuestTemplate
from .managed_vm import ManagedVm
from .site import Site


class AgentVm(ManagedVm):
    """The stack's guest of this name: made, firewalled, started, configured and snapshotted, in that order."""

    def __init__(
        self,
        name: str,
        site: Site,
        template: GuestTemplate,
        gateway: EgressGateway | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        machine, settings = site.deployment.machine(name), Settings.of(site.stack, name)
        if machine.gateway and not gateway:
            raise pulumi.RunError(f"{name} is isolated, so its AgentVm needs the EgressGateway")
        # First, so that a file of `home` that is missing or refused stops the run before a VM is made.
        digest = payload.digest(guest_payload(site.deployment.files, machine, settings))
        super().__init__("agentvm:index:AgentVm", name, None, opts)

        self._boot(site, template, machine, [gateway.links] if gateway else [])
        # SSH reaches the guest through the gateway.
        route = [gateway.configured] if gateway else []
        self._step(steps.Base, [self._deliver(steps.Configure, route, settings=settings, payload=digest)])

        self.summary = {
            "address": str(machine.address),
            "id": machine.id,
            "egress": settings.egress,
            "exceptions": policy.exceptions(site.stack, name),
        }
        self.register_outputs(self.summary)
