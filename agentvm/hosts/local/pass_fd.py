"""Run inside a network namespace, send a new socket over the Unix socket CHANNEL. With no FAMILY, send the namespace.

Usage: pass_fd.py CHANNEL [FAMILY TYPE PROTOCOL]
"""

import os
import socket
import sys

if __name__ == "__main__":
    channel, *arguments = map(int, sys.argv[1:])
    descriptor = socket.socket(*arguments).detach() if arguments else os.open("/proc/self/ns/net", os.O_RDONLY)
    socket.send_fds(socket.socket(fileno=channel), [b"."], [descriptor])
