"""Tests the host's firewall. Runs as root in a guest, the gateway, or the witness (a test VM with two NICs).

probe.py call ATTEMPTS     try each {address, transport, port}; print which ones answered
probe.py inject ATTEMPTS   send each as one handmade frame, which the guest's own settings cannot block
probe.py listen ATTEMPTS   answer for a while on a free port of each {transport, first, last}; print the ports
probe.py watch ATTEMPTS    in the gateway: print which {words} appear in packets on each {nic}; stop at the last word
probe.py cross ATTEMPTS    in the witness: send each from one NIC to the other; print which ones arrived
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

# Avoid importing `typing`: one `agentvm verify` runs this script about 20 times, and imports are slow in emulated VMs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Attempt = dict[str, Any]

KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
PROTOCOLS = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}
ANSWER_TIMEOUT = 2
LISTEN_FOR = 60
WATCH_FOR = 180
EVERY_ETHERTYPE = 0x0003
LINGER = 0.3  # Seconds to wait for frames that are still on their way.
SET_FLAGS, UP_WITHOUT_ARP = 0x8914, 0x0081


def gets_answer(attempt: Attempt) -> bool:
    with socket.socket(socket.AF_INET, KINDS[attempt["transport"]]) as caller:
        caller.settimeout(ANSWER_TIMEOUT)
        try:
            caller.connect((attempt["address"], attempt["port"]))
            if attempt["transport"] == "udp":
                caller.send(attempt.get("text", "agentvm").encode())
                caller.recv(64)
        except OSError:
            return False
    return True


def call(attempts: list[Attempt]) -> list[bool]:
    answered: dict[int, bool] = {}
    callers = [
        threading.Thread(target=lambda n=n: answered.update({n: gets_answer(attempts[n])}))
        for n in range(len(attempts))
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    return [answered[n] for n in range(len(attempts))]


def checksum(data: bytes) -> bytes:
    total: int = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    return (0xFFFF - total % 0xFFFF).to_bytes(2, "big")


def build_packet(attempt: Attempt) -> tuple[int, bytes]:
    """Return the ethertype and bytes of an ARP, TCP SYN or UDP packet. The attempt's `text` ends the packet."""
    family = socket.AF_INET6 if ":" in attempt["address"] else socket.AF_INET
    source, target = (socket.inet_pton(family, attempt[end]) for end in ("source", "address"))
    text = attempt.get("text", "").encode()
    if attempt["transport"] == "arp":
        return 0x0806, struct.pack(
            "!HHBBH6s4s6x4s", 1, 0x0800, 6, 4, 1, mac_bytes(attempt["mac"]), source, target
        ) + text
    addresses, protocol = source + target, PROTOCOLS[attempt["transport"]]
    ports = struct.pack("!HH", 20000 + os.getpid() % 10000, attempt["port"])
    if attempt["transport"] == "tcp":
        before, after = ports + struct.pack("!IIBBH", 1, 0, 5 << 4, 0x02, 1024), bytes(2) + text
    else:
        before, after = ports + struct.pack("!H", 8 + len(text)), text
    length = len(before) + 2 + len(after)
    segment = before + checksum(addresses + struct.pack("!HH", protocol, length) + before + after) + after
    if family == socket.AF_INET6:
        return 0x86DD, struct.pack("!IHBB", 6 << 28, length, protocol, 64) + addresses + segment
    header = struct.pack("!BBHHHBB", 0x45, 0, 20 + length, 1, 0, 64, protocol)
    return 0x0800, header + checksum(header + addresses) + addresses + segment


def build_frame(attempt: Attempt) -> bytes:
    ethertype, payload = build_packet(attempt)
    tags = b"".join(struct.pack("!HH", 0x8100, vlan) for vlan in attempt.get("vlans", ()))
    return mac_bytes(attempt["to_mac"]) + mac_bytes(attempt["mac"]) + tags + struct.pack("!H", ethertype) + payload


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def raw_socket_for(mac: str, ethertype: int) -> socket.socket:
    for _, name in socket.if_nameindex():
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        wire.bind((name, 0))
        if wire.getsockname()[4] == mac_bytes(mac):
            wire.bind((name, ethertype))
            return wire
        wire.close()
    raise SystemExit(f"no NIC has the address {mac}")


def inject(attempts: list[Attempt]) -> list[bool]:
    with raw_socket_for(attempts[0]["nic"], 0) as wire:
        for attempt in attempts:
            wire.send(build_frame(attempt))
    return [False] * len(attempts)


def cross(attempts: list[Attempt]) -> list[bool]:
    """Send each frame from one of this machine's NICs to the other, and return which ones arrived."""
    bring_up_silently(attempts[0]["nic"])
    heard = []
    with raw_socket_for(attempts[0]["to_mac"], EVERY_ETHERTYPE) as wire:
        inject(attempts)
        deadline = time.monotonic() + LINGER
        while select.select([wire], [], [], max(deadline - time.monotonic(), 0))[0]:
            heard.append(wire.recv(2048))
    return [any(each.startswith(sent) for each in heard) for sent in map(build_frame, attempts)]


def bring_up_silently(mac: str) -> None:
    """Bring the NIC up with ARP and IPv6 off, so that it sends nothing by itself."""
    with raw_socket_for(mac, 0) as wire:
        name = wire.getsockname()[0]
        if os.path.exists(switch := f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6"):  # noqa: PTH110
            with open(switch, "w") as setting:  # noqa: PTH123
                setting.write("1")
        fcntl.ioctl(wire, SET_FLAGS, struct.pack("16sH22x", name.encode(), UP_WITHOUT_ARP))


def bind_free_port(attempt: Attempt) -> socket.socket:
    listener = socket.socket(socket.AF_INET, KINDS[attempt["transport"]])
    for port in range(attempt["first"], attempt["last"] + 1):
        try:
            listener.bind(("", port))
        except OSError:
            continue
        if attempt["transport"] == "tcp":
            listener.listen()
        return listener
    raise SystemExit("no port is free")


def listen(attempts: list[Attempt]) -> list[int]:
    listeners = [bind_free_port(attempt) for attempt in attempts]
    if not os.fork():
        os.closerange(0, 3)
        deadline = time.monotonic() + LISTEN_FOR
        while time.monotonic() < deadline:
            for ready in select.select([s for s in listeners if s.type == socket.SOCK_DGRAM], [], [], 1)[0]:
                ready.sendto(*ready.recvfrom(64))
        os._exit(0)
    return [listener.getsockname()[1] for listener in listeners]


def watch(attempts: list[Attempt]) -> list[list[str]]:
    wires = [raw_socket_for(attempt["nic"], EVERY_ETHERTYPE) for attempt in attempts]
    words, seen = attempts[0]["words"], {wire: set[str]() for wire in wires}
    print("watching", flush=True)
    deadline = time.monotonic() + WATCH_FOR
    while (left := deadline - time.monotonic()) > 0:
        for wire in select.select(wires, [], [], left)[0]:
            passed = wire.recv(2048).lower()
            seen[wire] |= {word for word in words if word.encode() in passed}
            if words[-1] in seen[wire]:
                deadline = min(deadline, time.monotonic() + LINGER)
    return [sorted(seen[wire]) for wire in wires]


def main(verb: str, attempts: list[Attempt]) -> object:
    return {"call": call, "inject": inject, "listen": listen, "watch": watch, "cross": cross}[verb](attempts)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
