"""Gives a job a machine of its own inside the guest: its own user, processes, loopback, /tmp and Docker.

Inside, the job's user is called dev and lives in /home/dev, so all that was installed for dev works unchanged.
agentvm_root.py lays out the files. When the sandbox closes, the kernel ends every process in it.
"""

import contextlib
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import agentvm_root
from agentvm_account import Account, memory_file
from agentvm_root import call

_PID = 0x20000000
_OTHERS = 0x20000 | 0x2000000 | 0x4000000 | 0x8000000 | 0x40000000  # Mounts, cgroups, host name, IPC and network.
_SUBNET = "198.19.255.0/24"  # The end of the range of the gateway's links, which no link or hole can have.
_SLIRP = "slirp4netns --configure --mtu=65520 --disable-host-loopback --disable-dns --enable-sandbox --enable-seccomp"
_DOCKER = (
    "/usr/bin/rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave --net=slirp4netns --mtu=65520"
    " --slirp4netns-sandbox=auto --slirp4netns-seccomp=auto --disable-host-loopback --port-driver=builtin"
    " /usr/local/libexec/agentvm-dockerd.sh --data-root=/var/tmp/docker"
)


class Sandbox(Account):
    def __init__(self, dev: pwd.struct_passwd, home: Path, *, scratch: Path | None, is_online: bool) -> None:
        """All that is written outside `home` goes to `scratch`, or with none to memory, and is thrown away."""
        uid = home.lstat().st_uid
        super().__init__(pwd.struct_passwd((*dev[:2], uid, uid, *dev[4:])), home)
        self._dev, self._scratch, self._is_online = dev, scratch, is_online
        self._children: list[subprocess.Popen[bytes]] = []
        self._init = self._pidfd = self._lifeline = 0

    def __enter__(self) -> "Sandbox":
        self.home.chmod(0o700)  # A job that locked its user out would make its work impossible to fetch.
        try:
            self._start_init()
            if self._is_online:
                self._connect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._scratch:
            subprocess.run(["rm", "-rf", "--one-file-system", self._scratch])  # shutil fails on a very deep tree.

    @property
    def run_directory(self) -> Path:
        """The sandbox's /run as root sees it. The job cannot write there."""
        return Path(f"/proc/{self._init}/root/run")

    @property
    def temporary_directory(self) -> Path:
        assert self._scratch
        return self._scratch / "tmp"

    def stop(self) -> None:
        """End every process in the sandbox, and wait until they have gone."""
        if not self._init:
            return
        os.close(self._lifeline)
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        for child in self._children:
            child.kill()
            child.wait()
        # The kernel keeps the first process until all others are reaped, even one whose start was interrupted.
        with contextlib.suppress(ChildProcessError):
            while os.wait()[0] != self._init:
                pass
        os.close(self._pidfd)
        self._init = 0

    def popen(self, command: Sequence[str], directory: str = "", **options: Any) -> subprocess.Popen[bytes]:
        call("setns", self._pidfd, _PID)
        try:
            self._children.append(super().popen(command, directory, **{"start_new_session": True} | options))
        finally:
            _have_children_outside()
        return self._children[-1]

    def _groups(self) -> list[int]:
        return []

    def _enter(self) -> None:
        if self._pidfd:  # The first process, which starts Docker, is inside already.
            call("setns", self._pidfd, _OTHERS)
        super()._enter()

    def _start_init(self) -> None:
        if self._scratch:
            subprocess.run(["rm", "-rf", "--one-file-system", self._scratch], check=True)  # A power cut leaves it.
        (answer, ready), (watched, self._lifeline) = os.pipe(), os.pipe()
        call("unshare", _PID)
        try:
            if not (pid := os.fork()):
                os.close(self._lifeline)
                self._be_init(ready, watched)
        finally:
            _have_children_outside()
        self._init, self._pidfd = pid, os.pidfd_open(pid)
        os.close(ready)
        os.close(watched)
        with os.fdopen(answer, "rb") as file:
            if (said := file.read()) != b"ready":
                raise OSError(f"its sandbox could not be made: {said.decode(errors='replace')}")

    def _be_init(self, ready: int, lifeline: int) -> NoReturn:
        """Be the sandbox's first process. It ends when the runner does, even if that is killed."""
        try:
            call("unshare", _OTHERS)
            agentvm_root.enter(self._dev, self.user.pw_uid, self.home, self._scratch)
            docker = [self._docker_socket()] if self._scratch else []
            os.write(ready, b"ready")
            os.close(ready)
            daemon = None
            while True:
                # Docker starts when it is first called, as most jobs never need it.
                readable = select.select([lifeline, *(each.fileno() for each in docker if not daemon)], [], [], 1)[0]
                if lifeline in readable:
                    break
                if readable:
                    daemon = Account.popen(self, _DOCKER.split(), stdin=docker[0], start_new_session=True)
                with contextlib.suppress(ChildProcessError):
                    while ended := os.waitpid(-1, os.WNOHANG)[0]:
                        if daemon and ended == daemon.pid:
                            docker[0].close()  # Callers then fail at once, and do not wait for a daemon that died.
                            docker, daemon = [], None
        except BaseException as error:
            os.write(ready, str(error).encode())
        finally:
            os._exit(0)

    def _docker_socket(self) -> socket.socket:
        listener, path = socket.socket(socket.AF_UNIX), f"/run/user/{self.user.pw_uid}/docker.sock"
        listener.bind(path)
        listener.listen(128)
        shutil.chown(path, self.user.pw_uid, self.user.pw_gid)
        return listener

    def _connect(self) -> None:
        """Relay the sandbox's connections, except those to the guest itself, where dev's own servers listen."""
        namespace, (answer, ready) = f"/proc/{self._init}/ns/net", os.pipe()
        options = [f"--cidr={_SUBNET}", f"--ready-fd={ready}", "--exit-fd=0", "--netns-type=path", namespace, "tap0"]
        command = ["unshare", "--mount", *_SLIRP.split(), *options]  # Its own sandbox fails on shared mounts.
        with memory_file(b"") as log, os.fdopen(answer, "rb") as file:
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": log}
            self._children.append(subprocess.Popen(command, pass_fds=[ready], **streams))
            os.close(ready)
            if not file.read(1):
                raise OSError(f"slirp4netns failed: {os.pread(log.fileno(), 1000, 0).decode(errors='replace')}")
        local = subprocess.run(["ip", "-4", "route", "list", "table", "local"], stdout=subprocess.PIPE, check=True)
        own = {line.split()[1] for line in local.stdout.splitlines()} | {b"224.0.0.0/4"}
        routes = b"".join(b"route add prohibit %s\n" % each for each in own if not each.startswith(b"127."))
        subprocess.run(["nsenter", f"--net={namespace}", "ip", "-batch", "-"], input=routes, check=True)


def _have_children_outside() -> None:
    with open("/proc/self/ns/pid", "rb") as own:  # noqa: PTH123
        call("setns", own.fileno(), _PID)
