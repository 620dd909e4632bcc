"""Run inside a namespace, to hand out a new socket, or else the namespace itself.

Usage: courier.py CHANNEL [FAMILY TYPE PROTOCOL]
"""

import os
import socket
import sys

if __name__ == "__main__":
    channel, *order = map(int, sys.argv[1:])
    parcel = socket.socket(*order).detach() if order else os.open("/proc/self/ns/net", os.O_RDONLY)
    socket.send_fds(socket.socket(fileno=channel), [b"."], [parcel])
