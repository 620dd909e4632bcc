"""Opens the gateway's sockets in an agent's network namespace, and then becomes the resolver there.

It is a separate process, as it cannot leave the namespace again. It sends the sockets to the descriptor CHANNEL.

Usage: enter.py NAMESPACE CHANNEL ADDRESS/BITS,... ADDRESS:PORT,... COMMAND...
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from ipaddress import IPv4Interface
from pathlib import Path

_NS_GET_USERNS = 0xB701
_SIOCSIFADDR, _SIOCSIFNETMASK = 0x8916, 0x891C

_libc = ctypes.CDLL(None, use_errno=True)


def main(namespace: str, channel: str, interfaces: str, endpoints: str, *command: str) -> None:
    for descriptor in (fcntl.ioctl(int(namespace), _NS_GET_USERNS), int(namespace)):
        if _libc.setns(descriptor, 0):
            sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
        os.close(descriptor)
    pairs = [(address, int(port)) for address, port in (each.split(":") for each in endpoints.split(","))]
    for number, interface in enumerate(interfaces.split(",")):
        _add_address(f"lo:{number}", IPv4Interface(interface))
    with socket.socket(fileno=int(channel)) as parent:
        for pair in pairs:
            with socket.create_server(pair, backlog=1024) as listener:
                socket.send_fds(parent, [b"."], [listener.fileno()])
    # The resolver has no privileges, and listens on port 53.
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    os.execv(command[0], command)


def _add_address(label: str, interface: IPv4Interface) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        for request, value in ((_SIOCSIFADDR, interface.ip), (_SIOCSIFNETMASK, interface.netmask)):
            fields = struct.pack("16sH2x4s16x", label.encode(), socket.AF_INET, value.packed)
            fcntl.ioctl(control, request, fields)


if __name__ == "__main__":
    main(*sys.argv[1:])
