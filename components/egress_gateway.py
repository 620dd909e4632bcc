import pulumi

from agentvm import steps
from agentvm.guest import payload
from agentvm.guest.configure import gateway_payload
from agentvm.spec import slots

from .guest_template import GuestTemplate
from .managed_vm import ManagedVm
from .site import Site
from .vlan_bridge import VlanBridge


class EgressGateway(ManagedVm):
    """The one neighbour of every isolated guest: a resolver that asks nobody, and a proxy that holds the lists."""

    def __init__(
        self, name: str, site: Site, template: GuestTemplate, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        deployment = site.deployment
        machine, relays = deployment.require_gateway(), deployment.relays
        api_key = site.api_key()
        super().__init__("agentvm:index:EgressGateway", name, None, opts)

        # Every VLAN from the start, so that more slots need no change to the host's network.
        vlans = [slot.vlan for slot in slots.first_slots(slots.MAX_SLOTS)]
        self.links = VlanBridge(name, site, site.stack.network.inner_bridge, vlans, self._after()).resource
        self._boot(site, template, machine, [self.links])
        digest = payload.digest(gateway_payload(deployment.files, machine, relays, api_key=None))
        self.configured = self._deliver(steps.ConfigureGateway, [], relays=relays, api_key=api_key, payload=digest)
        self.register_outputs({"address": str(machine.address)})
