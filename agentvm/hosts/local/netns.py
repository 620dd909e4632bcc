"""Running programs and opening sockets inside a network namespace."""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentvm import process

_PASS_FD = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pass_fd.py"))]

# On Ubuntu, making a user namespace needs an AppArmor profile, so `up` installs a copy of `unshare` that has one.
PERMITTED_UNSHARE = Path("/usr/local/libexec/agentvm-unshare")


def unshare(*options: str) -> list[str]:
    """Return a command prefix that runs a program as the root of a new user namespace."""
    program = str(PERMITTED_UNSHARE) if os.access(PERMITTED_UNSHARE, os.X_OK) else "unshare"
    return [program, "--user", "--map-root-user", *options]


@dataclass(frozen=True)
class Netns:
    pid: int  # A process in the user namespace and, unless `handle` is given, in the network namespace.
    handle: int | None = None  # A file descriptor of the network namespace.

    @property
    def enter(self) -> list[str]:
        """A command prefix that runs a program inside the namespace."""
        net = f"--net=/proc/{os.getpid()}/fd/{self.handle}" if self.handle else "--net"
        return ["nsenter", f"--target={self.pid}", "--user", net, "--preserve-credentials"]

    def run(self, *command: str, stdin: str = "", check: bool = True) -> str:
        return process.run([*self.enter, *command], stdin=stdin.encode(), check=check).stdout.decode()

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def ip_json(self, *arguments: str) -> list[dict[str, Any]]:
        return list(json.loads(self.run("ip", "-json", *arguments)))

    def join(self, link: str, other: "Netns", other_link: str) -> None:
        """Connect this namespace to another with a veth pair, and bring both ends up."""
        # From inside the namespace, `ip` cannot open our /proc/PID/fd, so it inherits `other.handle` instead.
        peer = f"/proc/self/fd/{other.handle}" if other.handle else str(other.pid)
        command = ["ip", "link", "add", link, "type", "veth", "peer", "name", other_link, "netns", peer]
        process.run([*self.enter, *command], pass_fds=[other.handle] if other.handle else [])
        self.ip(f"link set {link} up")
        other.ip(f"link set {other_link} up")

    def has_link(self, name: str) -> bool:
        return bool(self.run("ip", "-oneline", "link", "show", "dev", name, check=False))

    def remove_link(self, name: str) -> None:
        if self.has_link(name):
            self.ip(f"link delete {name}")

    def sysctl(self, *settings: str) -> None:
        self.run("sysctl", "--quiet", "--write", *settings)

    def open_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """Return a socket that belongs to the namespace, for use by this process."""
        arguments = [str(int(number)) for number in (family, kind, protocol)]
        return socket.socket(family, kind, protocol, self._receive_descriptor([], arguments))

    @contextmanager
    def sibling(self) -> Iterator["Netns"]:
        """Yield a new network namespace in the same user namespace. It is destroyed when the `with` block ends."""
        handle = self._receive_descriptor(["unshare", "--net"], [])
        try:
            sibling = replace(self, handle=handle)
            sibling.ip("link set lo up")
            yield sibling
        finally:
            os.close(handle)

    def _receive_descriptor(self, wrapper: list[str], arguments: list[str]) -> int:
        """Run pass_fd.py in the namespace, under the `wrapper` command, and return the descriptor that it sends."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.enter, *wrapper, *_PASS_FD, str(theirs.fileno()), *arguments]
            process.run(command, pass_fds=[theirs.fileno()])
            return socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
