from collections.abc import Sequence

import pulumi

from .site import Site


class VlanBridge(pulumi.ComponentResource):
    """A bridge with no port and no address, on which each VLAN joins only the VMs that are put on it.

    Somebody else's bridge is never adopted, since deleting it later could cut the host off.
    """

    def __init__(
        self, name: str, site: Site, bridge: str, vlans: Sequence[int], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("agentvm:index:VlanBridge", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=site.foundation)
        self.bridge = bridge
        self.resource = site.backend.vlan_bridge(name, bridge, vlans, child)
        self.register_outputs({"bridge": bridge})
