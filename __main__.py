"""The Pulumi program: a template, and a firewalled VM for each guest of the stack."""

import pulumi

from components import AgentVm, GuestTemplate, Site, plain_errors

with plain_errors():
    site = Site.from_config()
    template = GuestTemplate("template", site)
    guests = {name: AgentVm(name, site, template) for name in site.stack.guests}

pulumi.export("guests", {name: guest.summary for name, guest in guests.items()})
