import pulumi

from agentvm.policy import FORGES, Ranges

from .backends import Vm
from .site import Site


class ForgeIpSet(pulumi.ComponentResource):
    """The addresses that one VM may reach by SSH.

    The set is the VM's own, not the datacenter's: it cannot collide with anybody else's, it goes when
    the VM goes, and the guest's .fw file says all there is to say about the guest.
    """

    def __init__(
        self, name: str, site: Site, vm: Vm, ranges: Ranges, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:ForgeIpSet", name, None, opts)
        self.resource = site.backend.ipset(f"{name}.{FORGES}", vm, FORGES, ranges, pulumi.ResourceOptions(parent=self))
        self.register_outputs({})
