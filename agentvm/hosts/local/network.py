"""The stack's namespace: a router with a tap to each guest, and one way out or none."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import links
from agentvm.hosts.local.daemon import Daemon
from agentvm.hosts.local.netns import Netns, unshare
from agentvm.policy.nftables import UPLINK
from agentvm.spec import LocalNetwork, slots
from agentvm.waiting import eventually


class Network:
    def __init__(self, directory: Path, *, uplink: bool, tenants: Callable[[], list[Daemon]]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._holder = Daemon(directory, "namespace")
        self._relay = Daemon(directory, "uplink")
        self._lock = FileLock(directory / "network.lock")
        self._uplink = uplink
        self._tenants = tenants

    def find(self) -> Netns | None:
        """A running guest keeps the namespace alive, even if its holder was killed."""
        pids = (daemon.pid for daemon in (self._holder, *self._tenants()))
        return next((Netns(pid) for pid in pids if pid and _has_own_network(pid)), None)

    def get(self) -> Netns:
        if netns := self.find():
            return netns
        raise UnreachableError("the stack's network is not running", "run `agentvm start`")

    def fault(self) -> str | None:
        if not self._holder.pid:
            return "the namespace is not held"
        if bool(self._relay.pid) != self._uplink:
            return f"the uplink is {'down' if self._uplink else 'up'}"
        return None

    def open(self, load_firewall: Callable[[], None]) -> None:
        with self._lock:
            if not self._holder.pid:
                self._hold()
            netns = self.get()
            load_firewall()  # Before anything can be forwarded.
            own = (LocalNetwork.ROUTER, LocalNetwork.WORKSTATION)
            netns.ip("link set lo up", *(f"address replace {address}/32 dev lo" for address in own))
            # Or a call to a machine that is off would leave by the uplink, for whoever has that address out there.
            netns.ip(*(f"route replace unreachable {inner}" for inner in (LocalNetwork.SUBNET, slots.LINKS)))
            links.make_room_for_rules(netns)
            # Reverse-path filtering is inherited, and would hide a missing pin from `verify`.
            netns.sysctl(*(f"net.ipv4.conf.{links}.rp_filter=0" for links in ("all", "default")))
            netns.sysctl("net.ipv4.ip_forward=1")
            if not self._uplink:
                self._relay.stop()
            elif not self._relay.pid:
                self._start_relay(netns)

    def close(self) -> None:
        with self._lock:
            self._relay.stop()
            self._holder.stop()

    def _hold(self) -> None:
        if inhabited := self.find():
            self._holder.start([*inhabited.enter, "sleep", "infinity"])
        else:
            self._relay.stop()  # It would still be serving the namespace that has gone.
            self._holder.start([*unshare("--net"), "sleep", "infinity"])

        def settled() -> bool:
            pid = self._holder.pid
            return not pid or Path(f"/proc/{pid}/comm").read_text() == "sleep\n"

        if not eventually(settled, timeout=30, interval=0.01) or not self._holder.pid:
            raise FailedError(f"no namespace could be made: {self._holder.last_words()}", "run `agentvm doctor`")

    def _start_relay(self, netns: Netns) -> None:
        ready, signal = os.pipe()
        with os.fdopen(ready, "rb") as readiness:
            try:
                options = [
                    "--configure",
                    "--disable-host-loopback",
                    "--enable-seccomp",
                    f"--ready-fd={signal}",
                ]
                link = [f"--cidr={LocalNetwork.UPLINK}", str(netns.pid), UPLINK]
                self._relay.start(["slirp4netns", *options, *link], [signal])
            finally:
                os.close(signal)
            if not readiness.read(1):
                raise FailedError(f"the uplink did not start: {self._relay.last_words()}", "run `agentvm doctor`")


def _has_own_network(pid: int) -> bool:
    """False for the moment in which a process has started, but is still in the workstation's network."""
    try:
        return Path(f"/proc/{pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    except OSError:
        return False
