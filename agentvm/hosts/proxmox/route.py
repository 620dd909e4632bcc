"""How this computer reaches the machines on the node's network, and why it may fail to."""

import socket
from ipaddress import IPv4Address, ip_address
from typing import Literal
from urllib.parse import urlsplit

from agentvm.errors import UnreachableError
from agentvm.hosts.host import Obstacle
from agentvm.hosts.proxmox.jump import Jump
from agentvm.spec import Network

_PROBE_TIMEOUT = 1.0  # In seconds. A host on the same network answers in far less.

_NAT_HINT = "if a VPN or a router translates that address, add the one that the node's network sees instead"


def is_tunnel(endpoint: str) -> bool:
    """Return whether the endpoint is on loopback, and so a tunnel to a node on some other network."""
    host = urlsplit(endpoint).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_address(toward: IPv4Address) -> IPv4Address | None:
    """Return this computer's source address for a destination. Connecting a UDP socket sends no packet."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        try:
            udp.connect((str(toward), 22))
        except OSError:
            return None
        return IPv4Address(udp.getsockname()[0])


def probe_port(address: IPv4Address, port: int = 22) -> Literal["accepts", "refuses"] | None:
    """Return how the address responds to a TCP connection, or None if it does not."""
    try:
        socket.create_connection((str(address), port), _PROBE_TIMEOUT).close()
    except ConnectionRefusedError:
        return "refuses"
    except OSError:
        return None
    return "accepts"


class Route:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.jump = Jump(network.jump) if network.jump else None

    def source(self, toward: IPv4Address) -> IPv4Address | None:
        """Return the source address of our connections to a machine, before any NAT. No packet is sent."""
        return self.jump.address if self.jump else own_address(toward)

    def is_workstation(self, address: IPv4Address) -> bool:
        return any(address in entry for entry in self._network.workstations)

    def is_unlisted_caller(self, toward: IPv4Address) -> bool:
        """Return whether this computer connects with no jump host, from an address outside network.workstations."""
        return not self.jump and not ((own := self.source(toward)) and self.is_workstation(own))

    def obstacle(self, toward: IPv4Address) -> Obstacle | None:
        """Return the likely reason why a machine does not answer, or None if none is found."""
        if self.jump:
            return self._jump_obstacle(self.jump, toward)
        if not (own := self.source(toward)):
            return Obstacle(
                f"this computer has no route to {toward}", "join that network or its VPN, or set network.jump"
            )
        if self.is_workstation(own):
            return None
        cause, fix = f"this computer is {own}, which is not in network.workstations", "run `agentvm workstation add`"
        # This computer is on the machines' subnet, so no NAT can change its address and the cause is certain.
        if own in self._network.subnet:
            return Obstacle(cause, fix, certain=True)
        return Obstacle(cause, f"{fix}; {_NAT_HINT}")

    def _jump_obstacle(self, jump: Jump, toward: IPv4Address) -> Obstacle | None:
        try:
            if jump.reaches(toward):
                return None
        except UnreachableError as error:
            return Obstacle(error.cause, error.fix, certain=True)
        if jump.address and self.is_workstation(jump.address):
            return None
        return Obstacle(
            f"the jump host {jump} gets no answer from {toward}",
            "if network.workstations lacks its address on that network, run `agentvm workstation add ADDRESS`",
        )
