"""Compares the evaluator with the kernel, by sending the same packets through a ruleset's .fw and nftables forms."""

import itertools
import random
import select
import socket
import struct
from collections import Counter
from ipaddress import IPv4Address, IPv4Network

import pytest

from agentvm.hosts.local.links import ROUTER_MAC
from agentvm.policy import ADDRESS_PIN, Rule, Ruleset, format_network, fw
from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, Packet, compile_firewall, evaluate
from agentvm.policy.nftables import tap_name
from agentvm.policy.ranges import merge_ranges

ICMP, TCP, UDP, IPV4 = 1, 6, 17, 0x0800
RULESETS, PACKETS = 25, 120
BLOCKS = [IPv4Network(block) for block in ("203.0.113.0/28", "192.168.1.0/28", "100.127.255.240/28", "100.128.0.0/28")]
ADDRESSES = [address for block in BLOCKS for address in block]
PORTS = (1, 21, 22, 23, 53, 80, 442, 443, 444, 59999, 60000, 61000, 61001, 65535)
OUTSIDE_MAC = "02:00:00:00:00:99"


def random_ruleset(rng, own):
    def network():
        return IPv4Network((rng.choice(ADDRESSES), rng.choice((27, 28, 29, 30, 32))), strict=False)

    def rule():
        direction, proto = rng.choice(("IN", "OUT")), rng.choice((None, "tcp", "tcp", "udp"))
        peer = rng.choice((None, format_network(network()), format_network(network()), "+guest/one", "+guest/two"))
        low, high = sorted(rng.sample(PORTS, 2))
        dport = proto and rng.choice((None, f"{low}", f"{low},{high}", f"{low}:{high}"))
        far = {"source" if direction == "IN" else "dest": peer}
        action = rng.choice(("ACCEPT", "ACCEPT", "REJECT"))
        return Rule(direction=direction, action=action, proto=proto, dport=dport, comment="any", **far)

    ipsets = {name: merge_ranges(network() for _ in range(rng.randrange(4))) for name in ("one", "two")}
    return Ruleset(
        ipsets=ipsets | {ADDRESS_PIN: (IPv4Network(own),)}, rules=[rule() for _ in range(rng.randint(1, 10))]
    )


def random_packet(rng, own, tag):
    """Return a packet whose source port is `tag`, which identifies it."""
    peer, protocol, port = rng.choice(ADDRESSES), rng.choice((TCP, TCP, UDP, UDP, ICMP)), rng.choice(PORTS)
    if rng.random() < 0.4:
        return Packet("in", peer, own, protocol, port, tag, icmp_type=8)
    return Packet("out", own + (rng.random() < 0.1), peer, protocol, port, tag, icmp_type=8)


def checksum(data):
    return struct.pack("!H", 0xFFFF - (sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF or 0xFFFF))


def datagram(packet):
    ends = packet.src.packed + packet.dst.packed
    body, at = {
        TCP: (struct.pack("!HHIIBBHHH", packet.sport, packet.dport, 1, 0, 0x50, 0x02, 1024, 0, 0), 16),
        UDP: (struct.pack("!HHHH", packet.sport, packet.dport, 8, 0), 6),
        ICMP: (struct.pack("!BBHHH", packet.icmp_type, 0, 0, packet.sport, 0), 2),
    }[packet.protocol]
    pseudo = b"" if packet.protocol == ICMP else ends + struct.pack("!HH", packet.protocol, len(body))
    body = body[:at] + checksum(pseudo + body) + body[at + 2 :]
    header = struct.pack("!BBHIBB", 0x45, 0, 20 + len(body), 0, 64, packet.protocol)
    return header + checksum(header + ends) + ends + body


def identify(data):
    """Return the tag of the packet that these bytes are or reject, and the verdict that they show."""
    protocol, body = data[9], data[20:]
    if protocol == ICMP and body[0] == 3:
        return identify(body[8:])[0], "REJECT"
    if protocol == TCP and len(body) > 13 and body[13] & 0x04:
        return int.from_bytes(body[2:4]), "REJECT"
    is_reply = protocol == ICMP and body[0] != 8
    return None if is_reply else int.from_bytes(body[4:6] if protocol == ICMP else body[:2]), "ACCEPT"


@pytest.fixture
def sockets(lab):
    """Return raw sockets in the guest and outside it, keyed by the direction of the packets that they send."""
    machine, guest = lab.deployment.machine("agent"), lab.guest("agent")
    outside, tap = lab.enter_context(lab.router.sibling()), tap_name(machine)
    outside.join("eth0", lab.router, "outside")
    outside.ip(f"link set eth0 address {OUTSIDE_MAC}")
    lab.router.ip(
        *(f"link set {link} address {ROUTER_MAC}" for link in (tap, "outside")),
        f"neighbour replace {machine.address} lladdr {machine.mac} dev {tap}",
        f"neighbour replace 192.0.2.1 lladdr {OUTSIDE_MAC} dev outside",
        "route add default via 192.0.2.1 dev outside onlink",
    )
    lab.router.sysctl("net.ipv4.icmp_ratemask=0")
    guest.ip("address flush dev eth0")  # Otherwise the guest would reject packets itself, as if the firewall had.
    ends = {"out": guest, "in": outside}
    kind = socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(IPV4)
    return {direction: lab.enter_context(netns.open_socket(*kind)) for direction, netns in ends.items()}


def kernel_verdict(sockets, packet, *, wait):
    sockets[packet.direction].sendto(datagram(packet), ("eth0", IPV4, 0, 0, bytes.fromhex(ROUTER_MAC.replace(":", ""))))
    # The kernel has normally delivered the packet by now. A late one fails the next packet's check.
    for receiver in select.select(sockets.values(), [], [], 2 if wait else 0)[0]:
        tag, verdict = identify(receiver.recv(2048))
        assert tag == packet.sport
        assert (receiver is sockets[packet.direction]) == (verdict == "REJECT")
        return verdict
    return "DROP"


def test_the_kernel_does_what_the_evaluator_says(lab, sockets):
    rng, tags, seen = random.Random(5), itertools.count(20000), Counter()
    machine = lab.deployment.machine("agent")
    own = IPv4Address(machine.address)
    for ruleset in (lab.deployment.rules(machine), *(random_ruleset(rng, own) for _ in range(RULESETS))):
        lab.store("agent", ruleset)
        text = fw.render(ruleset)
        firewall = compile_firewall(ENABLED_CLUSTER, text, {"net0": FILTERED_NIC}).nics["net0"]
        for packet in (random_packet(rng, own, next(tags)) for _ in range(PACKETS)):
            expected, line, _ = evaluate(firewall, packet)
            if packet.is_icmp and "REJECT" in line.text:
                expected = "REJECT"  # Proxmox drops a rejected ping silently, while nftables answers it.
            assert kernel_verdict(sockets, packet, wait=expected != "DROP") == expected, f"{packet}\n{text}"
            seen[packet.direction, expected] += 1
    assert len(seen) == 6
    assert min(seen.values()) > 50
