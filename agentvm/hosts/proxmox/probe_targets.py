"""The addresses that `verify` may probe on a real network: those that the stack declares, and this computer."""

import select
import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import IPv4Address
from urllib.parse import urlsplit

from agentvm.hosts.probe_targets import ANSWER_TIMEOUT, Caller, Place, Target, Transport, gets_answer, socket_type
from agentvm.hosts.proxmox import route
from agentvm.hosts.proxmox.jump import Jump
from agentvm.spec import Machine, Stack

_ROUTER_PORTS = (443, 80, 22)
_MAX_GUESTS_PROBED = 3


class DeclaredTargets:
    """What `verify` probes on Proxmox. The API cannot capture packets, so only this computer can confirm a receipt."""

    router_mac = None
    left_guest = None

    def __init__(self, endpoint: str, stack: Stack, machine: Machine, resources: ExitStack) -> None:
        self._endpoint = urlsplit(endpoint)
        self._stack, self._machine, self._resources = stack, machine, resources
        self._first_hop = str(machine.first_hop.address)
        self._jump = Jump(stack.network.jump) if stack.network.jump else None

    def targets(self, place: Place) -> Sequence[Target] | None:
        match place:
            # With a jump host, this computer is on another network, where these addresses may be other people's.
            case Place.LAN | Place.OTHER_GUEST | Place.WORKSTATION if self._jump:
                return None
            case Place.HYPERVISOR:
                return self._open_targets(self._hypervisor_addresses(), (self._endpoint.port or 8006, 22))
            case Place.LAN:
                return self._open_targets([self._stack.network.router], _ROUTER_PORTS)
            # Skip guests behind a gateway: from this computer, their addresses could lead to somebody else's machine.
            case Place.OTHER_GUEST if not self._machine.gateway:
                others = [guest.address for name, guest in self._stack.guests.items() if name != self._machine.name]
                return self._open_targets(others[:_MAX_GUESTS_PROBED], (22,))
            case Place.WORKSTATION:
                own = route.own_address(self._machine.first_hop.address)
                return [self._listen(str(own), "tcp"), self._listen(str(own), "udp")] if own else None
            case _:
                return None

    def can_connect(self, caller: Caller, transport: Transport, port: int) -> bool | None:
        if caller is Caller.OUTSIDER:
            return None
        if self._jump:
            return self._jump.reaches(self._first_hop, port) if transport == "tcp" else None
        return _port_answers(self._first_hop, port, transport)

    def _open_targets(self, addresses: Iterable[IPv4Address], ports: Sequence[int]) -> list[Target] | None:
        """Return the ports that answer this computer but are forbidden to the guest.

        A closed port is useless as a test: the guest would fail to connect to it even with no firewall.
        """
        holes = self._stack.guests[self._machine.name].holes
        pairs = [(str(address), port) for address in addresses for port in ports if f"{address}:{port}" not in holes]
        targets = [
            Target(address, port, "tcp", partial(_port_answers, address, port, "tcp")) for address, port in pairs
        ]
        return [target for target in targets if target.answers()] or None

    def _hypervisor_addresses(self) -> list[IPv4Address]:
        try:
            address = IPv4Address(socket.gethostbyname(self._endpoint.hostname or ""))
        except OSError:
            return []
        # Skip a loopback endpoint (a tunnel): a guest that probed that address would only reach itself.
        return [] if address.is_loopback else [address]

    def _listen(self, address: str, transport: Transport) -> Target:
        listener = Listener(self._resources.enter_context(socket.socket(type=socket_type(transport))), address)
        return Target(address, listener.port, transport, listener.answers, listener.saw)


class Listener:
    """A socket that shows whether a connection or datagram reached it. The kernel queues those: no thread is needed."""

    def __init__(self, unbound: socket.socket, address: str) -> None:
        self._socket = unbound
        self._socket.bind((address, 0))
        self._socket.setblocking(False)
        if self._socket.type == socket.SOCK_STREAM:
            self._socket.listen()
        self.port: int = self._socket.getsockname()[1]

    def answers(self) -> bool:
        self._drain()
        with socket.socket(type=self._socket.type) as caller, suppress(OSError):
            caller.settimeout(ANSWER_TIMEOUT)
            caller.connect(self._socket.getsockname())
            caller.send(b"agentvm")
        arrived = bool(select.select([self._socket], [], [], ANSWER_TIMEOUT)[0])
        self._drain()
        return arrived

    def saw(self) -> bool:
        return bool(select.select([self._socket], [], [], 0)[0])

    def _drain(self) -> None:
        while self.saw():
            with suppress(OSError):
                if self._socket.type == socket.SOCK_STREAM:
                    self._socket.accept()[0].close()
                else:
                    self._socket.recv(1)


def _port_answers(address: str, port: int, transport: Transport) -> bool:
    return gets_answer(socket.socket(type=socket_type(transport)), (address, port))
