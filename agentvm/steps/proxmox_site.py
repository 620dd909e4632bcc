"""What a stack shares with the node for longer than its VMs live: its bridge, and the pool."""

from agentvm.steps.proxmox import ProxmoxStep
from agentvm.steps.step import Drift, Outputs


class OwnBridge(ProxmoxStep):
    """Adds the bridge, or adopts it by the stack's mark. Removing the step leaves it, and reloads nothing."""

    kind = "OwnBridge"

    bridge: str
    vlans: tuple[int, ...]

    def apply(self, before: Outputs | None) -> Outputs:
        self.host.bridges.ensure(self.bridge, self.vlans)
        return {}

    def inspect(self, outputs: Outputs) -> Drift | None:
        if self.host.bridges.is_ready(self.bridge, self.vlans):
            return None
        return Drift(f"the bridge {self.bridge} is gone, is down, or lacks a VLAN")


class PoolMembers(ProxmoxStep):
    """Moves the VMs that were made before the pool into it, the baked image among them."""

    kind = "PoolMembers"

    def apply(self, before: Outputs | None) -> Outputs:
        from agentvm.hosts.proxmox import pool  # A local stack need not load the API client.

        pool.gather(self.host.node)
        return {}

    def inspect(self, outputs: Outputs) -> Drift | None:
        from agentvm.hosts.proxmox import pool

        outside = pool.movable(self.host.node)
        return Drift(f"VM {', '.join(map(str, outside))} is not in the pool") if outside else None
