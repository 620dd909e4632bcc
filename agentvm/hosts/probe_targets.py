"""The addresses that a guest tries to reach during `verify`, and the means to watch them from outside the guest."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

Transport = Literal["tcp", "udp"]
Port = tuple[Transport, int]

# The firewall opens these ports to some destinations, so they are the likeliest to be open to others by mistake.
LIKELY_PORTS: tuple[Port, ...] = (("tcp", 443), ("tcp", 22), ("udp", 53), ("tcp", 8006))
PUBLIC_ADDRESS = "203.0.113.77"  # This range is reserved for documentation.
ANSWER_TIMEOUT = 1.5  # Seconds of silence that count as no answer.


class Place(Enum):
    """A kind of destination that a guest tries to reach."""

    HYPERVISOR = auto()
    WORKSTATION = auto()
    LAN = auto()
    OTHER_GUEST = auto()
    IPV6 = auto()  # The hypervisor, at its link-local IPv6 address.
    PUBLIC_HTTPS = auto()
    PUBLIC_OTHER = auto()  # A public address, on ports that the firewall should block.


class Caller(Enum):
    """A kind of computer that tries to connect to a guest."""

    WORKSTATION = auto()
    OUTSIDER = auto()


@dataclass(frozen=True)
class Target:
    address: str
    port: int
    transport: Transport
    answers: Callable[[], bool]  # Checks that the target is up, by connecting to it from outside the guest.
    saw: Callable[[], bool] | None = None  # Whether the target got any packet besides those that `answers` sent.

    def __str__(self) -> str:
        return f"{self.address} {self.transport}/{self.port}"


class ProbeTargets(Protocol):
    @property
    def router_mac(self) -> str | None:
        """The router's MAC address, for raw test frames from the guest, or None if the host cannot observe those."""

    def targets(self, place: Place) -> Sequence[Target] | None:
        """Return the targets of this kind, or None if the host has none. `verify` can then only read the rules."""

    @property
    def left_guest(self) -> Callable[[Target], bool] | None:
        """A function that tells whether the guest sent a packet to a target, or None if the host cannot see that."""

    def can_connect(self, caller: Caller, transport: Transport, port: int) -> bool | None:
        """Return whether this kind of computer can reach the guest's port, or None if the host cannot test that."""


def gets_answer(client: socket.socket, address: tuple[str, int] | tuple[str, int, int, int]) -> bool:
    """Return whether a TCP connection to the address opens, or a datagram is answered. Close the socket."""
    with client:
        client.settimeout(ANSWER_TIMEOUT)
        try:
            client.connect(address)
            if client.type == socket.SOCK_DGRAM:
                client.send(b"agentvm")
                client.recv(64)
        except OSError:
            return False
    return True


def socket_type(transport: Transport) -> socket.SocketKind:
    return socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM
