"""Observers outside the guest. They see single packets, so a one-way leak counts as much as a connection."""

import fcntl
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from ipaddress import ip_address
from typing import NamedTuple

from agentvm.hosts.local.netns import Netns
from agentvm.hosts.probe_targets import PATIENCE, Transport, gets_answer, socket_type

_PROTOCOLS: dict[Transport, int] = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}
_EVERY_ETHERTYPE, _IPV4, _IPV6 = 0x0003, 0x0800, 0x86DD
_SIOCGIFINDEX = 0x8933


class _Packet(NamedTuple):
    source: bytes
    dest: bytes
    protocol: int
    port: int


class Wire(ExitStack):
    """What passes over one link: from the guest before the firewall sees it, and to the guest after."""

    def __init__(self, netns: Netns, link: str) -> None:
        super().__init__()
        self._socket = self.enter_context(netns.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        self._socket.bind((link, _EVERY_ETHERTYPE))
        self._seen: set[_Packet] = set()

    def forget(self) -> None:
        self._read()
        self._seen.clear()

    def carried(self, dest: str, transport: Transport, port: int, source: str | None = None) -> bool:
        self._read()
        wanted = (ip_address(dest).packed, _PROTOCOLS[transport], port)
        return any(
            packet[1:] == wanted and (not source or packet.source == ip_address(source).packed) for packet in self._seen
        )

    def _read(self) -> None:
        for packet, (_, ethertype, *_) in _waiting(self._socket):
            if ethertype == _IPV4 and len(packet) >= 24:
                self._seen.add(_Packet(packet[12:16], packet[16:20], packet[9], _port(_past_ipv4(packet))))
            elif ethertype == _IPV6 and len(packet) >= 44:
                self._seen.add(_Packet(packet[8:24], packet[24:40], packet[6], _port(packet[40:])))


class Decoy(ExitStack):
    """A port that answers, and notices whatever the firewall lets through to it."""

    def __init__(self, netns: Netns, callers: Netns, address: str, transport: Transport, port: int, link: str) -> None:
        """`link` scopes an IPv6 address, which is link-local."""
        super().__init__()
        self._callers, self._transport, self._port = callers, transport, port
        self._family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._service = self.enter_context(netns.open_socket(self._family, socket_type(transport)))
        self._address: tuple[str, int] | tuple[str, int, int, int] = (address, port)
        if self._family == socket.AF_INET6:
            self._address = (address, port, 0, _index(self._service, link))
        self._service.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._service.bind(self._address)
        if transport == "tcp":
            self._service.listen(128)
        # A raw socket gets a copy of each packet that is delivered, even one whose reply could go nowhere.
        self._copies = self.enter_context(netns.open_socket(self._family, socket.SOCK_RAW, _PROTOCOLS[transport]))
        self._copies.bind((address, 0, *self._address[2:]))
        self._control_ports: set[int] = set()

    def answers(self) -> bool:
        """Also shows that the observer works, since it must see this very call."""
        with self._callers.open_socket(self._family, socket_type(self._transport)) as caller:
            caller.bind(("", 0))
            own_port = caller.getsockname()[1]
            self._control_ports.add(own_port)
            if self._transport == "tcp":
                answered = gets_answer(caller, self._address)
            else:
                caller.sendto(b"agentvm", self._address)
                answered = bool(select.select([self._service], [], [], PATIENCE)[0] and self._service.recv(64))
        return answered and own_port in self._callers_ports()

    def saw(self) -> bool:
        return bool(self._callers_ports() - self._control_ports)

    def _callers_ports(self) -> set[int]:
        copies = [packet for packet, _ in _waiting(self._copies)]
        segments = map(_past_ipv4, copies) if self._family == socket.AF_INET else copies
        return {int.from_bytes(segment[:2]) for segment in segments if _port(segment) == self._port}


def _waiting(source: socket.socket) -> Iterator[tuple[bytes, tuple[str, int]]]:
    for _ in range(100_000):  # A guest can send faster than this reads.
        try:
            yield source.recvfrom(128, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return


def _past_ipv4(packet: bytes) -> bytes:
    return packet[(packet[0] & 0x0F) * 4 :]


def _port(segment: bytes) -> int:
    return int.from_bytes(segment[2:4])


def _index(inside: socket.socket, link: str) -> int:
    """A link's number in the namespace that the socket belongs to."""
    reply = fcntl.ioctl(inside, _SIOCGIFINDEX, struct.pack("16s24x", link.encode()))
    return int(struct.unpack_from("i", reply, 16)[0])
