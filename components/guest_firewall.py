import pulumi

from agentvm.policy import FORGES, Ruleset, fw

from .backends import Vm
from .forge_ipset import ForgeIpSet
from .site import Site


class GuestFirewall(pulumi.ComponentResource):
    """One VM's firewall, outside the VM. `text` is its .fw file."""

    def __init__(
        self, name: str, site: Site, vm: Vm, ruleset: Ruleset, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:GuestFirewall", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)

        ipsets = [
            ForgeIpSet(name, site, vm, entries, child).resource
            if ipset == FORGES
            else site.backend.ipset(f"{name}.{ipset}", vm, ipset, entries, child)
            for ipset, entries in ruleset.ipsets.items()
        ]
        # Proxmox refuses a rule that names a set it does not have.
        rules = site.backend.rules(name, vm, ruleset.rules, pulumi.ResourceOptions(parent=self, depends_on=ipsets))

        self.resources = [*ipsets, *rules]
        self.text = fw.render(ruleset)
        self.register_outputs({})
