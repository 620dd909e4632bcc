"""Runs the gateway's proxy and resolver for one jail or container.

Both read what the agent sends, so each runs under bubblewrap, with no file of the user's. Bubblewrap also ends them
when agentvm ends, however that happens.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from agentvm import process, progress
from agentvm.authority import Authority, as_pem
from agentvm.errors import FailedError
from agentvm.guardrails import bubblewrap
from agentvm.guardrails.jail import mounts, programs
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import config, trust
from agentvm.guardrails.network.reach import Reach
from agentvm.spec import names, slots
from agentvm.text import tail

_PACKAGES = {"haproxy": "haproxy", "dnsmasq": "dnsmasq-base"}
_FILES = Path("/run/gateway")
_PYTHON = [sys.executable, "-I", "-S"]
_ISOLATION = ["--unshare-all", "--unshare-user", "--share-net", "--die-with-parent", "--cap-drop", "ALL"]
_REFUSAL = re.compile(rb"\d+ [a-z]+ [a-z]+ ([a-z0-9_][a-z0-9_.:-]*) (?!allowed)([a-z][a-z-]*)\s")
_MOST_REFUSALS = 1000


class Gateway:
    def __init__(self, reach: Reach, nameserver: str | None = None) -> None:
        """`nameserver` is an ADDRESS:PORT for the proxy to ask in place of the workstation's resolvers."""
        self._programs = _find_programs()
        self.bubblewrap = bubblewrap.find_working_program()
        self.refusals: dict[tuple[str, str], None] = {}  # Each name and verdict, in the order of their first refusal.
        self._reach, self._nameserver = reach, nameserver
        self._relays = config.plan(reach)
        self._authority = Authority.for_names(self._relays.readable_names())
        self._roots = trust.workstation_roots()

    def agent_files(self) -> dict[Path, bytes]:
        """Return the files that point the agent's programs at the gateway, and make them trust it."""
        bundle = self._roots + b"\n" + as_pem(self._authority.certificate).encode()
        return {
            Path("/etc/resolv.conf"): f"nameserver {slots.SERVICE}\n".encode(),
            Path("/etc/hosts"): f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n".encode(),
            trust.BUNDLE: bundle,
        }

    @contextmanager
    def serving(self, pid: int) -> Iterator[None]:
        """Run the daemons for the network namespace of this process, until the block ends."""
        endpoints = [("https", f"{slots.WEB}:443"), ("http", f"{slots.WEB}:80")]
        endpoints += [("hole", port) for port in self._reach.ports]
        with ExitStack() as daemons:
            with ExitStack() as descriptors:
                opened = self._start_resolver(daemons, descriptors, pid, [address for _, address in endpoints])
                listeners: dict[str, list[int]] = {}
                for (frontend, _), descriptor in zip(endpoints, opened, strict=True):
                    listeners.setdefault(frontend, []).append(descriptor)
                self._start_proxy(daemons, listeners)
            yield

    def _start_resolver(self, daemons: ExitStack, descriptors: ExitStack, pid: int, endpoints: list[str]) -> list[int]:
        """Start dnsmasq in the namespace, and return a socket that listens there for each endpoint."""
        namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        descriptors.callback(os.close, namespace)
        ours, theirs = map(descriptors.enter_context, socket.socketpair())
        passed = [namespace, theirs.fileno()]
        enter = [*_PYTHON, str(Path(__file__).with_name("enter.py")), *map(str, passed), ",".join(self._interfaces())]
        files = {"dnsmasq.conf": config.render(self._relays, {}, None)["dnsmasq.conf"].encode()}
        # With --no-daemon it keeps our user, but still looks up the one that it would otherwise become.
        dnsmasq = [self._programs["dnsmasq"], "--no-daemon", "--user=root", "--conf-file=dnsmasq.conf"]
        self._start(daemons, "resolver", [*enter, ",".join(endpoints)], dnsmasq, files, passed, ready=b": started")
        opened = [socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0] for _ in endpoints]
        for descriptor in opened:
            descriptors.callback(os.close, descriptor)
        return opened

    def _interfaces(self) -> list[str]:
        """Return the addresses to add to the agent's loopback, which answers for the whole network of each."""
        ports = {address for address, _ in map(names.split_hole, self._reach.ports) if not address.is_loopback}
        # Claude Code's sandbox refuses a name that resolves to an interface's own address, so this takes the next one.
        return [f"{slots.WEB + 1}/30", *(f"{address}/32" for address in (slots.SERVICE, *ports))]

    def _start_proxy(self, daemons: ExitStack, listeners: dict[str, list[int]]) -> None:
        texts = config.render(self._relays, listeners, self._nameserver)
        certificates = self._authority.issue(self._relays.readable_names())
        texts |= {f"served/{name}.pem": text for name, text in certificates.items()}
        files = {name: text.encode() for name, text in texts.items()}
        files |= {"roots.pem": self._roots, "proxy.py": Path(__file__).with_name("proxy.py").read_bytes()}
        passed = [descriptor for each in listeners.values() for descriptor in each]
        command = [*_PYTHON, "proxy.py", self._programs["haproxy"]]
        self._start(daemons, "proxy", [], command, files, passed, ready=b"ready\n")

    def _start(
        self,
        daemons: ExitStack,
        name: str,
        wrapper: list[str],
        command: list[str],
        files: Mapping[str, bytes],
        passed: list[int],
        ready: bytes,
    ) -> None:
        """Start a daemon among these files, and wait for it to print `ready`."""
        view = View({Path("/tmp"): JailMount("scratch")})
        needed = [*programs.system_paths(), *programs.python_paths(), *map(Path, self._programs.values())]
        for path in [*needed, Path("/etc/resolv.conf")]:
            view.allow_read(path)
        view.mounts |= {_FILES / file: JailMount("data", content=content) for file, content in files.items()}
        variables = {"RUNTIME_DIRECTORY": _FILES, "CERTIFICATES": _FILES, "CA_BUNDLE": _FILES / "roots.pem"}
        with mounts.bubblewrap_options(view) as (options, data):
            arguments = [*wrapper, self.bubblewrap, *_ISOLATION, "--dev", "/dev", *options, "--chdir", _FILES, "--"]
            daemon = subprocess.Popen(
                [*arguments, *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd="/",
                pass_fds=[*passed, *data],
                start_new_session=True,
            )
        daemons.enter_context(daemon)
        daemons.callback(daemon.kill)
        assert daemon.stdout
        output = b""
        while ready not in (line := daemon.stdout.readline()):
            if not line:
                fix = "run agentvm outside any other container or sandbox, with HAProxy 2.6 or later"
                raise FailedError(f"the gateway's {name} did not start: {tail(output, 5)}", fix)
            output += line
        reader = threading.Thread(target=self._note_refusals, args=[daemon.stdout])
        reader.start()
        daemons.callback(reader.join)  # The log ends only when the last of the daemon's processes has.
        daemons.callback(_stop, daemon, name)

    def _note_refusals(self, log: IO[bytes]) -> None:
        for line in log:
            if (found := _REFUSAL.match(line)) and len(self.refusals) < _MOST_REFUSALS:
                self.refusals[found[1].decode(), found[2].decode()] = None


def _stop(daemon: subprocess.Popen[bytes], name: str) -> None:
    if daemon.poll() is not None:
        progress.say(f"warning: the gateway's {name} ended early (status {daemon.returncode}), and cut the network off")
    daemon.kill()


def _find_programs() -> dict[str, str]:
    found = {name: path for name in _PACKAGES if (path := shutil.which(name, path=process.search_path()))}
    if missing := [name for name in _PACKAGES if name not in found]:
        packages = " ".join(_PACKAGES[name] for name in missing)
        raise FailedError(f"the gateway needs {' and '.join(missing)}", f"sudo apt install {packages}")
    return {name: str(Path(path).absolute()) for name, path in found.items()}
