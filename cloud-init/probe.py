"""Runs as root in a guest, the gateway or the witness, to try the firewall.

probe.py call ORDERS     try each {address, transport, port}; print which ones answered
probe.py inject ORDERS   send each as one handmade frame, which no setting of the guest can hold back
probe.py listen ORDERS   answer for a while on a free port of each {transport, first, last}; print the ports
probe.py watch ORDERS    in the gateway: print the {words} that pass each {nic}, until the last word has passed one
probe.py cross ORDERS    in the witness: send each from one NIC to the other; print which ones arrived
"""

from __future__ import annotations

import fcntl
import json
import os
import select
import socket
import struct
import sys
import threading
import time

# It runs some twenty times in a verification, and under emulation each further import is felt.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Order = dict[str, Any]

KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
PROTOCOLS = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}
PATIENCE = 2
LISTEN_FOR = 60
WATCH_FOR = 180
EVERY_ETHERTYPE = 0x0003
LINGER = 0.3  # How long an observer waits for what is still on its way.
SET_FLAGS, UP_WITHOUT_ARP = 0x8914, 0x0081


def answers(order: Order) -> bool:
    with socket.socket(socket.AF_INET, KINDS[order["transport"]]) as caller:
        caller.settimeout(PATIENCE)
        try:
            caller.connect((order["address"], order["port"]))
            if order["transport"] == "udp":
                caller.send(order.get("text", "agentvm").encode())
                caller.recv(64)
        except OSError:
            return False
    return True


def call(orders: list[Order]) -> list[bool]:
    answered: dict[int, bool] = {}
    callers = [
        threading.Thread(target=lambda n=n: answered.update({n: answers(orders[n])})) for n in range(len(orders))
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    return [answered[n] for n in range(len(orders))]


def checksum(data: bytes) -> bytes:
    total: int = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    return (0xFFFF - total % 0xFFFF).to_bytes(2, "big")


def packet(order: Order) -> tuple[int, bytes]:
    """An ARP request, a TCP SYN or a datagram, with its ethertype. Each ends in the order's `text`."""
    family = socket.AF_INET6 if ":" in order["address"] else socket.AF_INET
    source, target = (socket.inet_pton(family, order[end]) for end in ("source", "address"))
    text = order.get("text", "").encode()
    if order["transport"] == "arp":
        return 0x0806, struct.pack("!HHBBH6s4s6x4s", 1, 0x0800, 6, 4, 1, octets(order["mac"]), source, target) + text
    addresses, protocol = source + target, PROTOCOLS[order["transport"]]
    ports = struct.pack("!HH", 20000 + os.getpid() % 10000, order["port"])
    if order["transport"] == "tcp":
        before, after = ports + struct.pack("!IIBBH", 1, 0, 5 << 4, 0x02, 1024), bytes(2) + text
    else:
        before, after = ports + struct.pack("!H", 8 + len(text)), text
    length = len(before) + 2 + len(after)
    segment = before + checksum(addresses + struct.pack("!HH", protocol, length) + before + after) + after
    if family == socket.AF_INET6:
        return 0x86DD, struct.pack("!IHBB", 6 << 28, length, protocol, 64) + addresses + segment
    header = struct.pack("!BBHHHBB", 0x45, 0, 20 + length, 1, 0, 64, protocol)
    return 0x0800, header + checksum(header + addresses) + addresses + segment


def frame(order: Order) -> bytes:
    ethertype, payload = packet(order)
    tags = b"".join(struct.pack("!HH", 0x8100, vlan) for vlan in order.get("vlans", ()))
    return octets(order["to_mac"]) + octets(order["mac"]) + tags + struct.pack("!H", ethertype) + payload


def octets(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def wire_of(mac: str, ethertype: int) -> socket.socket:
    for _, name in socket.if_nameindex():
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        wire.bind((name, 0))
        if wire.getsockname()[4] == octets(mac):
            wire.bind((name, ethertype))
            return wire
        wire.close()
    raise SystemExit(f"no NIC has the address {mac}")


def inject(orders: list[Order]) -> list[bool]:
    with wire_of(orders[0]["nic"], 0) as wire:
        for order in orders:
            wire.send(frame(order))
    return [False] * len(orders)


def cross(orders: list[Order]) -> list[bool]:
    wake(orders[0]["nic"])
    heard = []
    with wire_of(orders[0]["to_mac"], EVERY_ETHERTYPE) as wire:
        inject(orders)
        deadline = time.monotonic() + LINGER
        while select.select([wire], [], [], max(deadline - time.monotonic(), 0))[0]:
            heard.append(wire.recv(2048))
    return [any(each.startswith(sent) for each in heard) for sent in map(frame, orders)]


def wake(mac: str) -> None:
    """Bring up a NIC that is to say nothing of its own accord."""
    with wire_of(mac, 0) as wire:
        name = wire.getsockname()[0]
        if os.path.exists(switch := f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6"):  # noqa: PTH110
            with open(switch, "w") as setting:  # noqa: PTH123
                setting.write("1")
        fcntl.ioctl(wire, SET_FLAGS, struct.pack("16sH22x", name.encode(), UP_WITHOUT_ARP))


def bound(order: Order) -> socket.socket:
    listener = socket.socket(socket.AF_INET, KINDS[order["transport"]])
    for port in range(order["first"], order["last"] + 1):
        try:
            listener.bind(("", port))
        except OSError:
            continue
        if order["transport"] == "tcp":
            listener.listen()
        return listener
    raise SystemExit("no port is free")


def listen(orders: list[Order]) -> list[int]:
    listeners = [bound(order) for order in orders]
    if not os.fork():
        os.closerange(0, 3)
        deadline = time.monotonic() + LISTEN_FOR
        while time.monotonic() < deadline:
            for ready in select.select([s for s in listeners if s.type == socket.SOCK_DGRAM], [], [], 1)[0]:
                ready.sendto(*ready.recvfrom(64))
        os._exit(0)
    return [listener.getsockname()[1] for listener in listeners]


def watch(orders: list[Order]) -> list[list[str]]:
    wires = [wire_of(order["nic"], EVERY_ETHERTYPE) for order in orders]
    words, seen = orders[0]["words"], {wire: set[str]() for wire in wires}
    print("watching", flush=True)
    deadline = time.monotonic() + WATCH_FOR
    while (left := deadline - time.monotonic()) > 0:
        for wire in select.select(wires, [], [], left)[0]:
            passed = wire.recv(2048).lower()
            seen[wire] |= {word for word in words if word.encode() in passed}
            if words[-1] in seen[wire]:
                deadline = min(deadline, time.monotonic() + LINGER)
    return [sorted(seen[wire]) for wire in wires]


def main(verb: str, orders: list[Order]) -> object:
    return {"call": call, "inject": inject, "listen": listen, "watch": watch, "cross": cross}[verb](orders)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
