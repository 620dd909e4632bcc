from collections.abc import Sequence

import pulumi

from .site import Site


class VlanBridge(pulumi.ComponentResource):
    """Links that join only the VMs put on them: a VLAN each, on a bridge with no port and no address.

    A bridge that exists is refused, never taken over: destroying it could cut the host off.
    """

    def __init__(
        self,
        name: str,
        site: Site,
        bridge: str,
        vlans: Sequence[int],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("agentvm:index:VlanBridge", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=site.foundation)
        self.bridge = bridge
        self.resource = site.backend.vlan_bridge(name, bridge, vlans, child)
        self.register_outputs({"bridge": bridge})
