"""A way into a network namespace: for programs, and for sockets of this process's own."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agentvm import process

_PASS_FD = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pass_fd.py"))]

# Ubuntu lets only programs with an AppArmor profile make a user namespace. Set-up installs this one.
PERMITTED_UNSHARE = Path("/usr/local/libexec/agentvm-unshare")


def unshare(*options: str) -> list[str]:
    """The start of a command that runs as root of a new user namespace."""
    program = str(PERMITTED_UNSHARE) if os.access(PERMITTED_UNSHARE, os.X_OK) else "unshare"
    return [program, "--user", "--map-root-user", *options]


@dataclass(frozen=True)
class Netns:
    pid: int  # A process in the user namespace; also in the network namespace, unless `handle` is given.
    handle: int | None = None

    @property
    def enter(self) -> list[str]:
        net = f"--net=/proc/{os.getpid()}/fd/{self.handle}" if self.handle else "--net"
        return ["nsenter", f"--target={self.pid}", "--user", net, "--preserve-credentials"]

    def run(self, *command: str, stdin: str = "", check: bool = True) -> str:
        return process.run([*self.enter, *command], stdin=stdin.encode(), check=check).stdout.decode()

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def join(self, link: str, other: "Netns", other_link: str) -> None:
        """Run a cable to another namespace, and bring both ends up."""
        # From inside, `ip` may not look at this process, so it is handed the other namespace.
        there = f"/proc/self/fd/{other.handle}" if other.handle else str(other.pid)
        cable = ["ip", "link", "add", link, "type", "veth", "peer", "name", other_link, "netns", there]
        process.run([*self.enter, *cable], pass_fds=[other.handle] if other.handle else [])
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
        """A socket stays in the namespace that it was made in, wherever it is used."""
        return socket.socket(family, kind, protocol, self._fetch([], [f"{int(n)}" for n in (family, kind, protocol)]))

    @contextmanager
    def sibling(self) -> Iterator["Netns"]:
        """An empty network namespace. No process is in it, so it cannot outlive this one."""
        handle = self._fetch(["unshare", "--net"], [])
        try:
            sibling = replace(self, handle=handle)
            sibling.ip("link set lo up")
            yield sibling
        finally:
            os.close(handle)

    def _fetch(self, wrapper: list[str], order: list[str]) -> int:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.enter, *wrapper, *_PASS_FD, str(theirs.fileno()), *order]
            process.run(command, pass_fds=[theirs.fileno()])
            return socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
