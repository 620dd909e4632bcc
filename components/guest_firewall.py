import pulumi

from agentvm.policy import FORGES, Ranges, Ruleset, fw

from .backends import VmRef
from .site import Site


class GuestFirewall(pulumi.ComponentResource):
    """One VM's firewall, which the host enforces from outside the VM. `text` is its rules in Proxmox's .fw format."""

    def __init__(
        self, name: str, site: Site, vm: VmRef, ruleset: Ruleset, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:GuestFirewall", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)

        ipsets = [
            ForgeIpSet(name, site, vm, entries, child).resource
            if ipset == FORGES
            else site.backend.ipset(f"{name}.{ipset}", vm, ipset, entries, child)
            for ipset, entries in ruleset.ipsets.items()
        ]
        # Create the IP sets first: Proxmox refuses a rule that refers to a missing set.
        rules = site.backend.rules(name, vm, ruleset.rules, pulumi.ResourceOptions(parent=self, depends_on=ipsets))

        self.resources = [*ipsets, *rules]
        self.text = fw.render(ruleset)
        self.register_outputs({})


class ForgeIpSet(pulumi.ComponentResource):
    """The IP set of the forges (git hosting services, such as GitHub) that one VM may reach by SSH.

    The set belongs to the VM and not to the datacenter. So it cannot collide with anybody else's, it is deleted with
    the VM, and the guest's .fw file is complete in itself.
    """

    def __init__(
        self, name: str, site: Site, vm: VmRef, ranges: Ranges, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:ForgeIpSet", name, None, opts)
        self.resource = site.backend.ipset(f"{name}.{FORGES}", vm, FORGES, ranges, pulumi.ResourceOptions(parent=self))
        self.register_outputs({})
