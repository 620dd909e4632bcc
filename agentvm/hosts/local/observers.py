"""Packet captures and listeners outside the guest. They see single packets, so they detect even a one-way leak."""

import fcntl
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from ipaddress import ip_address

from agentvm.hosts.local.netns import Netns
from agentvm.hosts.probe_targets import ANSWER_TIMEOUT, Transport, gets_answer, socket_type

_PROTOCOLS: dict[Transport, int] = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}
_EVERY_ETHERTYPE, _IPV4, _IPV6 = 0x0003, 0x0800, 0x86DD
_SIOCGIFINDEX = 0x8933


class Wire(ExitStack):
    """A packet capture on a VM's link. It sees all that the VM sends, but only what the firewall lets in to the VM."""

    def __init__(self, netns: Netns, link: str) -> None:
        super().__init__()
        self._socket = self.enter_context(netns.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        self._socket.bind((link, _EVERY_ETHERTYPE))
        self._seen: set[tuple[bytes, bytes, int, int]] = set()  # Source, destination, protocol and port.

    def forget(self) -> None:
        self._record_queued_packets()
        self._seen.clear()

    def carried(self, dest: str, transport: Transport, port: int, source: str | None = None) -> bool:
        """Return whether a matching packet has crossed the link since `forget` was last called."""
        self._record_queued_packets()
        wanted = (ip_address(dest).packed, _PROTOCOLS[transport], port)
        sources = {packet[0] for packet in self._seen if packet[1:] == wanted}
        return ip_address(source).packed in sources if source else bool(sources)

    def _record_queued_packets(self) -> None:
        for packet, (_, ethertype, *_) in _queued_packets(self._socket):
            if ethertype == _IPV4 and len(packet) >= 24:
                self._seen.add((packet[12:16], packet[16:20], packet[9], _dest_port(_ipv4_payload(packet))))
            elif ethertype == _IPV6 and len(packet) >= 44:
                self._seen.add((packet[8:24], packet[24:40], packet[6], _dest_port(packet[40:])))


class Decoy(ExitStack):
    """A listening port that records every packet that reaches it."""

    def __init__(self, netns: Netns, router: Netns, address: str, transport: Transport, port: int, link: str) -> None:
        """Listen in `netns`. If `address` is a link-local IPv6 address, `link` names the interface that has it."""
        super().__init__()
        self._router, self._transport, self._port = router, transport, port
        self._family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._service = self.enter_context(netns.open_socket(self._family, socket_type(transport)))
        self._address: tuple[str, int] | tuple[str, int, int, int] = (address, port)
        if self._family == socket.AF_INET6:
            self._address = (address, port, 0, _link_index(self._service, link))
        self._service.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._service.bind(self._address)
        if transport == "tcp":
            self._service.listen(128)
        # A raw socket gets a copy of every packet that arrives, even if no reply can reach the sender.
        self._raw_socket = self.enter_context(netns.open_socket(self._family, socket.SOCK_RAW, _PROTOCOLS[transport]))
        self._raw_socket.bind((address, 0, *self._address[2:]))
        self._control_ports: set[int] = set()

    def answers(self) -> bool:
        """Check that the decoy works: connect from the router, and return whether it answered and saw the packet."""
        with self._router.open_socket(self._family, socket_type(self._transport)) as caller:
            caller.bind(("", 0))
            own_port = caller.getsockname()[1]
            self._control_ports.add(own_port)
            if self._transport == "tcp":
                answered = gets_answer(caller, self._address)
            else:
                caller.sendto(b"agentvm", self._address)
                answered = bool(select.select([self._service], [], [], ANSWER_TIMEOUT)[0] and self._service.recv(64))
        return answered and own_port in self._source_ports()

    def saw(self) -> bool:
        """Return whether any packet has arrived other than those that `answers` sent."""
        return bool(self._source_ports() - self._control_ports)

    def _source_ports(self) -> set[int]:
        copies = [packet for packet, _ in _queued_packets(self._raw_socket)]
        segments = map(_ipv4_payload, copies) if self._family == socket.AF_INET else copies
        return {int.from_bytes(segment[:2]) for segment in segments if _dest_port(segment) == self._port}


def _queued_packets(source: socket.socket) -> Iterator[tuple[bytes, tuple[str, int]]]:
    for _ in range(100_000):  # The limit is needed because a guest can send faster than this loop reads.
        try:
            yield source.recvfrom(128, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return


def _ipv4_payload(packet: bytes) -> bytes:
    return packet[(packet[0] & 0x0F) * 4 :]


def _dest_port(segment: bytes) -> int:
    return int.from_bytes(segment[2:4])


def _link_index(inside: socket.socket, link: str) -> int:
    """Return the link's interface index in the namespace that the socket belongs to."""
    reply = fcntl.ioctl(inside, _SIOCGIFINDEX, struct.pack("16s24x", link.encode()))
    return int(struct.unpack_from("i", reply, 16)[0])
