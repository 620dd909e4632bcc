"""How this computer reaches the machines on the node's network, and why it may not."""

from ipaddress import IPv4Address

from agentvm.errors import UnreachableError
from agentvm.hosts.host import Obstacle
from agentvm.hosts.proxmox import reach
from agentvm.hosts.proxmox.jump import Jump
from agentvm.spec import Network

_TRANSLATED = "if a VPN or a router translates that address, add the one that the node's network sees instead"


class Route:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.jump = Jump(network.jump) if network.jump else None

    def source(self, toward: IPv4Address) -> IPv4Address | None:
        """The address that calls come from, as far as this computer can tell. No packet is sent."""
        return self.jump.address if self.jump else reach.own_address(toward)

    def is_listed(self, address: IPv4Address) -> bool:
        return any(address in entry for entry in self._network.workstations)

    def is_stranger(self, toward: IPv4Address) -> bool:
        return not self.jump and not ((own := self.source(toward)) and self.is_listed(own))

    def obstacle(self, toward: IPv4Address) -> Obstacle | None:
        if self.jump:
            return self._beyond(self.jump, toward)
        if not (own := self.source(toward)):
            return Obstacle(
                f"this computer has no route to {toward}", "join that network or its VPN, or set network.jump"
            )
        if self.is_listed(own):
            return None
        cause, fix = f"this computer is {own}, which is not in network.workstations", "run `agentvm workstation add`"
        # Only from outside the subnet can a router be in between, and translate it to one that is listed.
        if own in self._network.subnet:
            return Obstacle(cause, fix, certain=True)
        return Obstacle(cause, f"{fix}; {_TRANSLATED}")

    def _beyond(self, jump: Jump, toward: IPv4Address) -> Obstacle | None:
        try:
            if jump.reaches(toward):
                return None
        except UnreachableError as error:
            return Obstacle(error.cause, error.fix, certain=True)
        if jump.address and self.is_listed(jump.address):
            return None
        return Obstacle(
            f"the jump host {jump} gets no answer from {toward}",
            "if network.workstations lacks its address on that network, run `agentvm workstation add ADDRESS`",
        )
