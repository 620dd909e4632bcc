"""The gateway's real daemons, between namespaces that stand in for its guests and the internet."""

import http.client
import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

import dnslib

from agentvm import files, process
from agentvm.authority import Authority, as_pem
from agentvm.daemon import Daemon
from agentvm.guest.configure import certificate_files
from agentvm.guest.gateway import GatewayReport, LogEntry
from agentvm.hosts.local.network import StackNetwork
from agentvm.policy.relays import OUTER_GROUP, gateway_files, plan_relays
from agentvm.spec import parse_stack, slots
from agentvm.waiting import eventually
from tests.support.standins.internet import FORGE, LAN_SERVER, RESOLVER, internet_beside

GATEWAY = "10.214.0.4"
WORKSTATION = "192.168.55.50"
API_KEY = "sk-ant-api03-made-up-for-the-tests"
OPENAI_KEY = "sk-proj-made-up-for-the-tests"
SECRETS = {
    "anthropic_api_key": API_KEY,
    "openai_api_key": OPENAI_KEY,
    "packages": "made-up-package-token",
    "github": "made-up-github-token",
}
_WITH_RESOLVER = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"')
_DIRECTORIES = ("CERTIFICATES", "SECRETS", "STATE_DIRECTORY")

SERVICES = {
    "packages": {
        "kind": "http",
        "host": "packages.example",
        "paths": ["/npm/*", "/teams/*/list"],
        "secret": "packages",
    },
    "forge": {"kind": "github", "secret": "github", "repos": ["me/app"]},
}
GUESTS = {
    "agent": {
        "allow": ["listed.example", "*.wild.example", "github.com", "gitlab.com"],
        "holes": [f"{LAN_SERVER}:11434"],
        "api_key": True,
    },
    "other": {"allow": ["theirs.example"]},
    "roaming": {"egress": "internet"},
}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def verdict(self):
        return self.headers.get("agentvm-verdict")


class Bench(ExitStack):
    """A gateway between guests and the stand-in internet, with no NIC firewall, so only its own rules apply."""

    def build(self):
        # The path is short, since the proxy's Unix socket is in it.
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gateway-", dir="/tmp")))
        network = StackNetwork(self.directory / "network", uplink=False, qemu_daemons=list)
        network.open(lambda: None)
        self.callback(network.close)
        self.gateway = self.enter_context(network.get().sibling())
        self.gateway.ip(
            f"address add {GATEWAY}/32 dev lo", *(f"address add {own}/16 dev lo" for own in (slots.SERVICE, slots.WEB))
        )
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
        self._environment += [f"{name}={self.directory}/{name.lower()}" for name in _DIRECTORIES]
        self._environment.append(f"PATH={self.directory}{os.pathsep}{process.search_path()}")
        for name in _DIRECTORIES:
            (self.directory / name.lower()).mkdir()
        (self.directory / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
        self.deliver(SECRETS)
        self.authority = None
        self.write(GUESTS)
        self.failover = Daemon(self.directory, "failover")
        self.proxy, self.resolver = Daemon(self.directory, "proxy"), Daemon(self.directory, "resolver")
        self.inspector = Daemon(self.directory, "inspector")
        self.callback(self.stop)
        self.start()

    def start(self):
        inside = [*self.gateway.enter, *self._environment]
        master = self.directory / "master.sock"
        self.control("prepare")
        self.proxy.start([*inside, "haproxy", "-W", "-C", self.files, "-f", "haproxy.cfg", "-S", master])
        self.resolver.start([*inside, "dnsmasq", "--no-daemon", f"--conf-file={self.files}/dnsmasq.conf"])
        script = [sys.executable, "-I", "-S", self.files / "failover.py"]
        self.failover.start([*inside, *_WITH_RESOLVER, self.directory / "resolv.conf", *script])
        self.start_inspector()
        eventually(lambda: not self.failover.pid or "failover" in self.gateway.run("ss", "-Hlx"), timeout=30)
        eventually(lambda: not self.proxy.pid or self.gateway.run("ss", "-Hlnt").count("\n") >= 6, timeout=30)
        assert self.proxy.pid, self.proxy.log_tail()

    def start_inspector(self):
        self.inspector.start(
            [*self.gateway.enter, *self._environment, sys.executable, "-I", "-S", "-B", self.files / "inspector.py"]
        )
        eventually(lambda: not self.inspector.pid or "inspector" in self.gateway.run("ss", "-Hlx"), timeout=30)

    def stop(self):
        self.failover.stop()
        self.inspector.stop()
        self.proxy.stop()
        self.resolver.stop()

    def deliver(self, secrets):
        for old in (self.directory / "secrets").iterdir():
            old.unlink()
        for name, value in secrets.items():
            (self.directory / "secrets" / name).write_text(value)

    def write(self, guests, services=SERVICES, **network):
        network |= {"dns": [RESOLVER], "workstations": [WORKSTATION]}
        self.stack = parse_stack({"network": network, "guests": guests, "services": services})
        self.relays = plan_relays(self.stack, (IPv4Network(FORGE),))
        self.authority = Authority.for_names(self.relays.readable_names(), self.authority and self.authority.key)
        for name, content in certificate_files(self.authority, self.relays).items():
            files.write(self.directory / name, content)
        # This is what a guest trusts: the public authorities, and the stack's.
        self.trusted = self.directory / "trusted.pem"
        self.trusted.write_bytes(self.internet.ca.cert_pem.bytes() + as_pem(self.authority.certificate).encode())
        for name, text in gateway_files(self.relays).items():
            (self.files / name).write_text(text)
        self.gateway.run("nft", "--file", str(self.files / "filter.nft"))

    def apply(self, guests, services=SERVICES, **network):
        self.write(guests, services, **network)
        self.control("reload")

    def control(self, *arguments):
        return subprocess.run(self.control_command(*arguments), stdout=subprocess.PIPE, text=True, check=True).stdout

    def control_command(self, *arguments):
        script = [sys.executable, "-I", "-S", f"{self.files}/gatewayctl.py"]
        return [*self.gateway.enter, *self._environment, *script, *arguments]

    def report(self):
        return GatewayReport.model_validate_json(self.control("report"))

    def entries(self):
        return list(filter(None, map(LogEntry.parse, (self.directory / "proxy.log").read_text().splitlines())))

    def log(self):
        return [(entry.guest, entry.kind, entry.name, entry.verdict) for entry in self.entries()]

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
        context = ssl.create_default_context(cafile=self.trusted)
        context.check_hostname = bool(name)
        return self.enter_context(context.wrap_socket(self.connect(slots.WEB, 443, guest), server_hostname=name))

    def https(self, name, guest="agent"):
        """Return the reply to a request, or None if the connection is cut."""
        try:
            return exchange(self.tls(name, guest), f"GET / HTTP/1.1\r\nHost: {name}")
        except (ssl.SSLEOFError, ConnectionError):
            return None

    def request(self, method, url, headers=(), body=None, guest="agent"):
        """Send the URL's path exactly as it is written, and return the status, the headers and the body's text."""
        scheme, host, target = re.fullmatch("(https?)://([^/]+)(.*)", url).groups()
        connection = http.client.HTTPConnection(host)
        connection.sock = self.tls(host, guest) if scheme == "https" else self.connect(slots.WEB, 80, guest)
        with closing(connection):
            connection.request(method, target, body, dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode(errors="replace"))

    def run(self, *command, guest="agent", env=(), cwd=None):
        """Run a client as a guest would, with the gateway's resolver and the authorities that guests trust."""
        (resolver := self.directory / "guest-resolv.conf").write_text(f"nameserver {slots.SERVICE}\n")
        names = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
        environment = {"PATH": process.search_path(), "HOME": str(self.directory)} | dict.fromkeys(names, self.trusted)
        inside = [*self.guests[guest].enter, *_WITH_RESOLVER, resolver, *command]
        return subprocess.run(inside, env=environment | dict(env), cwd=cwd, capture_output=True, text=True, timeout=120)

    def http(self, head, guest="agent", port=80, body=b""):
        return exchange(self.connect(slots.WEB if port == 80 else slots.SERVICE, port, guest), head, body)

    def _guest(self, slot):
        netns, link = self.enter_context(self.gateway.sibling()), f"slot{slot.number}"
        netns.join("eth0", self.gateway, link)
        netns.ip(f"address add {slot.guest}/30 dev eth0", f"route add default via {slot.gateway}")
        self.gateway.ip(f"link set {link} group {slot.number}", f"address add {slot.gateway}/30 dev {link}")
        return netns


def exchange(connection, head, body=b""):
    connection.sendall(f"{head}\r\nConnection: close\r\n\r\n".encode() + body)
    return b"".join(iter(lambda: connection.recv(65536), b"")).decode()


def peak_mib(pid):
    """Return the peak resident memory of a process and its children."""
    own = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    return own + sum(map(peak_mib, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
