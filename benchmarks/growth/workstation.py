"""A workstation on which the installed `agentvm` meets the tests' fake Proxmox node, and a guest that has no VM."""

import os
import shlex
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from agentvm import files
from agentvm.waiting import eventually
from agentvm.work.runs.queue import Queue
from tests.support.pve.project import ProxmoxProject
from tests.support.pve.server import serve
from tests.support.runs.desk import Desk

AGENTVM = Path(sys.executable).with_name("agentvm")


@dataclass(frozen=True)
class Cost:
    processor: float  # Seconds, with those of the programs that it starts and of the guest's side of each command.
    wall: float
    memory: float  # The peak resident size, in MiB, of the largest of those processes.


class Workstation:
    """Has a project (`lab`), a repository (`app`) and a running guest."""

    def __init__(self, root: Path, lab: ProxmoxProject) -> None:
        self.root, self.lab, self.output = root, lab, root / "output"
        desk = Desk(lab, None, root)
        self.app, self.guest = desk.app, desk.agent

    def agentvm(self, *arguments: str | Path, status: int = 0, says: str = "") -> Cost:
        """Run a command, and check its exit status and that its output has the text `says`."""
        # A child's peak memory starts at its parent's, so a small program has to stand between.
        timed: list[str | Path] = ["time", "--quiet", "--format=%U %S %e %M", "--output", report := self.root / "time"]
        with self.output.open("wb") as output:
            ended = subprocess.run(
                [*timed, AGENTVM, *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False
            )
        text = self.output.read_text()
        assert ended.returncode == status, text[-2000:]
        assert says in text, text[-2000:]
        user, system, wall, kibibytes = map(float, report.read_text().split())
        return Cost(user + system, wall, kibibytes / 1024)

    def wait_for_runs(self) -> None:
        assert eventually(lambda: not Queue(self.guest).active(), timeout=600, interval=0.5)

    def in_place_of_ssh(self, arguments: list[str]) -> list[str]:
        """Return the command that answers for the machine. All the guests share one home."""
        alias, command = arguments[-2], shlex.split(arguments[-1])
        if "journalctl" in command:
            return ["cat", str(self.root / "journal")]
        if alias not in self.lab.guests:
            return [str(self.lab.root / "bin/ssh"), *arguments]
        sealed = ["bwrap", "--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        sealed += ["--dev", "/dev", "--bind", "/tmp", "/tmp"]
        sealed += ["--bind", str(self.root), str(self.root), "--setenv", "HOME", str(self.guest.home)]
        return [*sealed, *self.guest.inside(command)]


@contextmanager
def new_workstation() -> Iterator[Workstation]:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agentvm-bench-")))
        variables = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": str(root / "me"), "TMPDIR": str(root)}
        stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
        files.write(root / "me/.gitconfig", "[user]\nname = Owner\nemail = owner@example.org\n[gc]\nauto = 0\n")
        lab = ProxmoxProject(root / "lab", stack.enter_context(serve(firewall_period=0.2)))
        lab.enter(patch := stack.enter_context(pytest.MonkeyPatch.context()))
        patch.setenv("AGENTVM_MANAGED_DIRECTORY", str(root / "managed"))
        station = Workstation(root, lab)
        stack.callback(station.guest.switch_off)

        files.write(root / "bin/ssh", Path(__file__).with_name("ssh.sh").read_text(), 0o755)
        patch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
        patch.setenv("STAND_IN_SOCKET", str(root / "ssh.sock"))
        stack.enter_context(_answering_ssh(station, root / "ssh.sock"))
        yield station


@contextmanager
def _answering_ssh(station: Workstation, socket: Path) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            arguments = self.rfile.read().decode().split("\0")[:-1]
            self.wfile.write(shlex.join(["exec", *station.in_place_of_ssh(arguments)]).encode())

    class Server(socketserver.UnixStreamServer):
        request_queue_size = 100

    with Server(str(socket), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
