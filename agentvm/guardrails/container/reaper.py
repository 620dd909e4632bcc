"""Waits until agentvm has ended, however that happens. Then kills the container, and deletes its scratch directory.

Podman's containers outlive the program that started them. Standard input is a socket, on which agentvm sends a
descriptor of the container's first process.

Usage: reaper.py DIRECTORY
"""

import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress


def main(directory: str) -> None:
    with socket.socket(fileno=0) as parent:
        _, processes, _, _ = socket.recv_fds(parent, 1, 1)
        parent.recv(1)
    for process in processes:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [])  # It ends last of the container's processes.
    # Tools such as Go leave read-only directories in the home. Neither program follows a link.
    subprocess.run(["chmod", "-R", "u+rwX", directory], check=False)
    subprocess.run(["rm", "-rf", directory], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
