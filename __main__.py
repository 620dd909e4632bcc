"""The Pulumi program: a template, the gateway, and a firewalled VM for each guest of the stack."""

import pulumi

from agentvm.components import AgentVm, EgressGateway, GuestTemplate, Site, plain_errors

with plain_errors():
    site = Site.from_config()
    template = GuestTemplate("template", site)
    gateway = EgressGateway("gateway", site, template) if site.stack.network.isolated else None
    guests = {name: AgentVm(name, site, template, gateway) for name in site.stack.guests}

pulumi.export("guests", {name: guest.summary for name, guest in guests.items()})
