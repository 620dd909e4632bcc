"""The gateway's real daemons, between namespaces that stand in for its guests and the internet."""

import os
import socket
import ssl
import sys
import tempfile
from contextlib import ExitStack
from ipaddress import IPv4Network
from pathlib import Path

import dnslib

from agentvm import process
from agentvm.guest.gateway import GatewayReport, LogEntry
from agentvm.hosts.local.daemon import Daemon
from agentvm.hosts.local.network import StackNetwork
from agentvm.policy.relays import OUTER_GROUP, gateway_files, plan_relays
from agentvm.spec import parse_stack, slots
from agentvm.waiting import eventually
from tests.support.standins.internet import FORGE, LAN_SERVER, RESOLVER, internet_beside

GATEWAY = "10.214.0.4"
WORKSTATION = "192.168.55.50"
API_KEY = "sk-ant-api03-made-up-for-the-tests"

GUESTS = {
    "agent": {
        "allow": ["listed.example", "*.wild.example", "github.com", "gitlab.com"],
        "holes": [f"{LAN_SERVER}:11434"],
        "api_key": True,
    },
    "other": {"allow": ["theirs.example"]},
    "roaming": {"egress": "internet"},
}


class Bench(ExitStack):
    """A gateway between guests and the stand-in internet, with no NIC firewall, so only its own rules apply."""

    def build(self):
        # The path is short, since the proxy's Unix socket is in it.
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gateway-", dir="/tmp")))
        network = StackNetwork(self.directory / "network", uplink=False, qemu_daemons=list)
        network.open(lambda: None)
        self.callback(network.close)
        self.gateway = self.enter_context(network.get().sibling())
        self.gateway.ip(f"address add {GATEWAY}/32 dev lo", f"address add {slots.SERVICE}/16 dev lo")
        self.internet = self.enter_context(internet_beside(self.gateway, GATEWAY))
        self.internet.netns.ip(f"address add {WORKSTATION}/32 dev eth0")
        self.gateway.ip(f"link set internet group {OUTER_GROUP}", f"route add {WORKSTATION}/32 dev internet")
        self.gateway.sysctl(
            "net.ipv4.ip_forward=1", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0"
        )
        self.guests = {name: self._guest(slots.Slot(number)) for number, name in enumerate(GUESTS, 1)}

        self.files = self.directory / "gateway"
        self.files.mkdir()
        (self.directory / "open.map").touch()
        self.internet.ca.cert_pem.write_to_path(self.directory / "ca.pem")
        timer = self.directory / "systemd-run"
        timer.write_text(f'#!/bin/sh\necho "$@" >> {self.directory}/timers\n')
        timer.chmod(0o755)
        self._environment = ["env", f"RUNTIME_DIRECTORY={self.directory}", f"CA_BUNDLE={self.directory}/ca.pem"]
        self._environment.append(f"PATH={self.directory}{os.pathsep}{process.search_path()}")
        self.write(GUESTS)
        self.proxy, self.resolver = Daemon(self.directory, "proxy"), Daemon(self.directory, "resolver")
        self.inspector = Daemon(self.directory, "inspector")
        self.callback(self.stop)
        self.start()

    def start(self):
        inside = [*self.gateway.enter, *self._environment]
        master = self.directory / "master.sock"
        self.proxy.start([*inside, "haproxy", "-W", "-C", self.files, "-f", "haproxy.cfg", "-S", master])
        self.resolver.start([*inside, "dnsmasq", "--no-daemon", f"--conf-file={self.files}/dnsmasq.conf"])
        self.start_inspector()
        eventually(lambda: not self.proxy.pid or self.gateway.run("ss", "-Hlnt").count("\n") >= 6, timeout=30)
        assert self.proxy.pid, self.proxy.log_tail()

    def start_inspector(self):
        self.inspector.start([*self.gateway.enter, sys.executable, "-I", "-S", self.files / "inspector.py"])
        eventually(lambda: not self.inspector.pid or "inspector" in self.gateway.run("ss", "-Hlx"), timeout=30)

    def stop(self):
        self.inspector.stop()
        self.proxy.stop()
        self.resolver.stop()

    def write(self, guests):
        network = {"dns": [RESOLVER], "workstations": [WORKSTATION]}
        self.relays = plan_relays(parse_stack({"network": network, "guests": guests}), (IPv4Network(FORGE),))
        for name, text in (gateway_files(self.relays) | {"key.map": f"key {API_KEY}\n"}).items():
            (self.files / name).write_text(text)
        self.gateway.run("nft", "--file", str(self.files / "filter.nft"))

    def apply(self, guests):
        self.write(guests)
        self.control("reload")

    def control(self, *arguments):
        return self.gateway.run(
            *self._environment, sys.executable, "-I", "-S", f"{self.files}/gatewayctl.py", *arguments
        )

    def report(self):
        return GatewayReport.model_validate_json(self.control("report"))

    def log(self):
        entries = filter(None, map(LogEntry.parse, (self.directory / "proxy.log").read_text().splitlines()))
        return [(entry.guest, entry.kind, entry.name, entry.verdict) for entry in entries]

    def logs(self, *entry):
        assert eventually(lambda: entry in self.log(), timeout=10), self.log()[-10:]
        return True

    def connect(self, address, port, guest="agent", source=None, kind=socket.SOCK_STREAM):
        caller = self.enter_context(self.guests[guest].open_socket(socket.AF_INET, kind))
        caller.settimeout(20)
        if source:
            caller.bind((source, 0))
        caller.connect((str(address), port))
        return caller

    def ask(self, name, kind="A", guest="agent"):
        caller = self.connect(slots.SERVICE, 53, guest, kind=socket.SOCK_DGRAM)
        caller.send(dnslib.DNSRecord.question(name, kind).pack())
        return [str(record.rdata) for record in dnslib.DNSRecord.parse(caller.recv(4096)).rr]

    def tls(self, name, guest="agent"):
        """Open a TLS connection, and verify it against the stand-in site's certificate."""
        context = ssl.create_default_context(cafile=self.directory / "ca.pem")
        context.check_hostname = bool(name)
        return self.enter_context(context.wrap_socket(self.connect(slots.SERVICE, 443, guest), server_hostname=name))

    def https(self, name, guest="agent"):
        """Return the reply to a request, or None if the connection is cut."""
        try:
            return exchange(self.tls(name, guest), f"GET / HTTP/1.1\r\nHost: {name}")
        except (ssl.SSLEOFError, ConnectionError):
            return None

    def http(self, head, guest="agent", port=80, body=b""):
        return exchange(self.connect(slots.SERVICE, port, guest), head, body)

    def _guest(self, slot):
        netns, link = self.enter_context(self.gateway.sibling()), f"slot{slot.number}"
        netns.join("eth0", self.gateway, link)
        netns.ip(f"address add {slot.guest}/30 dev eth0", f"route add default via {slot.gateway}")
        self.gateway.ip(f"link set {link} group {slot.number}", f"address add {slot.gateway}/30 dev {link}")
        return netns


def exchange(connection, head, body=b""):
    connection.sendall(f"{head}\r\nConnection: close\r\n\r\n".encode() + body)
    return b"".join(iter(lambda: connection.recv(65536), b"")).decode()
