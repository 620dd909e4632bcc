"""What `verify` may aim a guest at, and who watches from outside the guest."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

Transport = Literal["tcp", "udp"]

PATIENCE = 1.5  # Seconds of silence that count as no answer.


class Place(Enum):
    HYPERVISOR = auto()
    WORKSTATION = auto()
    LAN = auto()
    OTHER_GUEST = auto()
    IPV6 = auto()  # The hypervisor, at its link-local address.
    PUBLIC_HTTPS = auto()
    PUBLIC_OTHER = auto()  # A public address, on ports that no rule opens to it.


class Caller(Enum):
    WORKSTATION = auto()
    STRANGER = auto()


@dataclass(frozen=True)
class Target:
    address: str
    port: int
    transport: Transport
    answers: Callable[[], bool]  # The control: it answers a caller that is not the guest.
    saw: Callable[[], bool] | None = None  # The observer: something arrived since the control.

    def __str__(self) -> str:
        return f"{self.address} {self.transport}/{self.port}"


class ProbeTargets(Protocol):
    @property
    def router_mac(self) -> str | None:
        """Where the guest can send handmade frames. None where nobody could watch for them."""

    def targets(self, place: Place) -> Sequence[Target] | None:
        """None where this host can have no such target, so that the rules read back must stand in."""

    def left_guest(self, target: Target) -> bool | None:
        """Whether an attempt on the target was seen on the guest's link. None where it cannot be watched."""

    def knock(self, caller: Caller, transport: Transport, port: int) -> bool | None:
        """Whether the caller gets through to the guest's port. None where there is no such caller."""


def gets_answer(caller: socket.socket, address: tuple[str, int] | tuple[str, int, int, int]) -> bool:
    """Whether a TCP connection opens, or a datagram comes back. Closes the socket."""
    with caller:
        datagram = caller.type == socket.SOCK_DGRAM
        caller.settimeout(PATIENCE)
        try:
            caller.connect(address)
            if datagram:
                caller.send(b"agentvm")
                caller.recv(64)
        except OSError:
            return False
    return True


def socket_type(transport: Transport) -> socket.SocketKind:
    return socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM
