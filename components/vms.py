"""The components for the gateway, the guests, and the bridge that joins them."""

from collections.abc import Sequence

import pulumi

from agentvm import policy
from agentvm.guest import payload
from agentvm.guest.configure import Settings, gateway_payload, guest_payload
from agentvm.spec import Machine, slots
from agentvm.steps import common
from agentvm.steps.step import Step

from .guest_firewall import GuestFirewall
from .guest_template import GuestTemplate
from .site import Site
from .step import StepResource


class ManagedVm(pulumi.ComponentResource):
    """The base class of a guest and the gateway: a VM that is created, firewalled and only then started."""

    def _declare_vm(
        self, site: Site, template: GuestTemplate, machine: Machine, links: Sequence[pulumi.Resource]
    ) -> None:
        self._site, self._machine = site, machine
        name = machine.name
        seed_options = self._child_options(*site.foundation)
        seed = site.step(common.Seed, name, seed_options, identity=machine.identity, machine=machine)
        self._seed_key = seed.output("host_key")
        vm_options = self._child_options(*template.resources, *links)
        self._vm = site.backend.vm(machine, template.template, seed, vm_options)
        firewall = GuestFirewall(name, site, self._vm, site.deployment.rules(machine), self._child_options())
        self._started = self._step(common.Start, firewall.resources, firewall=firewall.text)

    def _payload_step(self, step: type[Step], after: Sequence[pulumi.Resource], **inputs: object) -> StepResource:
        boot = self._started.output("boot")
        return self._step(step, [self._started, *after], seed_key=self._seed_key, boot=boot, **inputs)

    def _step(self, step: type[Step], after: Sequence[pulumi.Resource], **inputs: object) -> StepResource:
        vm_inputs = {"vm": self._vm.instance_id, "machine": self._machine}
        return self._site.step(step, self._machine.name, self._child_options(*after), **vm_inputs, **inputs)

    def _child_options(self, *resources: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(resources))


class VlanBridge(pulumi.ComponentResource):
    """A bridge with no physical port and no IP address. Each of its VLANs connects only the VMs on that VLAN.

    A bridge that agentvm did not make is refused, since deleting it later could cut the host off the network.
    """

    def __init__(
        self, name: str, site: Site, bridge: str, vlans: Sequence[int], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:VlanBridge", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=site.foundation)
        self.bridge = bridge
        self.resource = site.backend.vlan_bridge(name, bridge, vlans, child)
        self.register_outputs({"bridge": bridge})


class EgressGateway(ManagedVm):
    """The VM through which isolated guests reach the internet. It runs their resolver and the allowlist proxy."""

    def __init__(
        self, name: str, site: Site, template: GuestTemplate, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        deployment = site.deployment
        machine, relays = deployment.require_gateway(), deployment.relays
        api_key = site.api_key()
        super().__init__("agentvm:index:EgressGateway", name, None, opts)

        # Give the bridge the VLANs of all possible guest links now, so adding slots never changes the host's network.
        vlans = [slot.vlan for slot in slots.first_slots(slots.MAX_SLOTS)]
        self.links = VlanBridge(name, site, site.stack.network.inner_bridge, vlans, self._child_options()).resource
        self._declare_vm(site, template, machine, [self.links])
        digest = payload.digest(gateway_payload(deployment.files, machine, relays, api_key=None))
        self.configured = self._payload_step(
            common.ConfigureGateway, [], relays=relays, api_key=api_key, payload=digest
        )
        self.register_outputs({"address": str(machine.address)})


class AgentVm(ManagedVm):
    """One guest from the stack file. It is created, firewalled, started, configured and then snapshotted."""

    def __init__(
        self,
        name: str,
        site: Site,
        template: GuestTemplate,
        gateway: EgressGateway | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        machine, settings = site.deployment.machine(name), Settings.for_guest(site.stack, name)
        if machine.gateway and not gateway:
            raise pulumi.RunError(f"{name} is isolated, so its AgentVm needs the EgressGateway")
        # Read the files to copy into the guest first, so a bad `home` entry stops the run before a VM is made.
        digest = payload.digest(guest_payload(site.deployment.files, machine, settings))
        super().__init__("agentvm:index:AgentVm", name, None, opts)

        self._declare_vm(site, template, machine, [gateway.links] if gateway else [])
        # SSH reaches the guest through the gateway, so the gateway has to be configured first.
        after = [gateway.configured] if gateway else []
        configured = self._payload_step(common.Configure, after, settings=settings, payload=digest)
        self._step(common.BaseSnapshot, [configured])

        self.summary = {
            "address": str(machine.address),
            "id": machine.id,
            "egress": settings.egress,
            "exceptions": policy.exceptions(site.stack, name),
        }
        self.register_outputs(self.summary)
