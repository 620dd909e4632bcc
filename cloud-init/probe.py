"""Runs as root in a guest or the gateway, for `agentvm verify`. It changes nothing there.

probe.py call ORDERS     try each {address, transport, port}; print which ones answered
probe.py inject ORDERS   send each as one handmade frame, which no setting of the guest can hold back
probe.py listen ORDERS   answer for a while on a free port of each {transport, first, last}; print the ports
probe.py watch ORDERS    in the gateway: print the {words} that pass the {nic}, until the last of them has
"""

from __future__ import annotations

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
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return (0xFFFF - total % 0xFFFF).to_bytes(2, "big")


def packet(order: Order) -> tuple[int, bytes]:
    """A TCP SYN or an empty datagram, with its ethertype."""
    family = socket.AF_INET6 if ":" in order["address"] else socket.AF_INET
    addresses = socket.inet_pton(family, order["source"]) + socket.inet_pton(family, order["address"])
    protocol = PROTOCOLS[order["transport"]]
    ports = struct.pack("!HH", 20000 + os.getpid() % 10000, order["port"])
    if order["transport"] == "tcp":
        before, after = ports + struct.pack("!IIBBH", 1, 0, 5 << 4, 0x02, 1024), bytes(2)
    else:
        before, after = ports + struct.pack("!H", 8), b""
    length = len(before) + 2 + len(after)
    segment = before + checksum(addresses + struct.pack("!HH", protocol, length) + before + after) + after
    if family == socket.AF_INET6:
        return 0x86DD, struct.pack("!IHBB", 6 << 28, length, protocol, 64) + addresses + segment
    header = struct.pack("!BBHHHBB", 0x45, 0, 20 + length, 1, 0, 64, protocol)
    return 0x0800, header + checksum(header + addresses) + addresses + segment


def wire_of(mac: str, ethertype: int) -> socket.socket:
    for _, name in socket.if_nameindex():
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        wire.bind((name, ethertype))
        if wire.getsockname()[4].hex(":") == mac.lower():
            return wire
        wire.close()
    raise SystemExit(f"no NIC has the address {mac}")


def inject(order: Order) -> bool:
    ethertype, payload = packet(order)
    macs = bytes.fromhex((order["router_mac"] + order["mac"]).replace(":", ""))
    tag = struct.pack("!HH", 0x8100, 0) if order["tagged"] else b""
    with wire_of(order["nic"], 0) as wire:
        wire.send(macs + tag + struct.pack("!H", ethertype) + payload)
    return False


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


def watch(order: Order) -> list[str]:
    seen: set[str] = set()
    with wire_of(order["nic"], EVERY_ETHERTYPE) as wire:
        print("watching", flush=True)
        deadline = time.monotonic() + WATCH_FOR
        while order["words"][-1] not in seen and time.monotonic() < deadline:
            frame = wire.recv(2048).lower() if select.select([wire], [], [], 1)[0] else b""
            seen |= {word for word in order["words"] if word.encode() in frame}
    return sorted(seen)


def main(verb: str, orders: list[Order]) -> object:
    if verb == "listen":
        return listen(orders)
    if verb == "watch":
        return watch(orders[0])
    return list(map(inject, orders)) if verb == "inject" else call(orders)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
