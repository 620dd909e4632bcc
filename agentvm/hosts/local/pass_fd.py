"""A script that runs inside a namespace, and sends back a new socket or, given no FAMILY, the namespace's descriptor.

Usage: pass_fd.py CHANNEL [FAMILY TYPE PROTOCOL]
"""

import os
import socket
import sys

if __name__ == "__main__":
    channel, *arguments = map(int, sys.argv[1:])
    descriptor = socket.socket(*arguments).detach() if arguments else os.open("/proc/self/ns/net", os.O_RDONLY)
    socket.send_fds(socket.socket(fileno=channel), [b"."], [descriptor])
