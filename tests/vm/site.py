"""A scratch project, driven as its user would drive it. It never has an uplink."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agentvm.checks import GUEST_VARIABLE
from agentvm.guest.bake import recipe_for
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, disconnect
from agentvm.project import Project, edit
from agentvm.spec import LocalNetwork, lasting_machines
from agentvm.waiting import eventually
from tests.support.paths import ROOT
from tests.support.standins.internet import FORGE, RESOLVER, internet_beside

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


PAUSE = 150


def paused(_):
    """A site of the stand-in internet that falls silent for minutes in the middle of its reply."""
    yield b"before "
    time.sleep(PAUSE)
    yield b"after"


def named(refusal, guest="agent"):
    """List the unfetched work that a refusal names."""
    return list(dict.fromkeys(re.findall(rf"^ +{guest}: (.*)", refusal, re.MULTILINE)))


@dataclass
class Verdict:
    results: dict  # Of the checks that ran, by name.
    exceptions: list

    @property
    def failed(self):
        return {name for name, result in self.results.items() if result == "fail"}


class Site:
    def __init__(self, command, root):
        self.command, self.root = command, root
        subprocess.run([command, "init", root], check=True, capture_output=True)
        shutil.copy(ROOT / "pins.json", root)
        self.files = Project(root).stack()
        self.set("host.uplink", False)
        self.set("network.dns", [RESOLVER])

    def set(self, key, value):
        edit.set_key(self.files, key.split("."), value)

    @contextmanager
    def trying(self, key, value):
        before = self.files.file.read_bytes()
        self.set(key, value)
        try:
            yield
        finally:
            self.files.file.write_bytes(before)

    def base_image(self):
        deployment = self.deployment
        return deployment.host.images.base(recipe_for(self.files.project, deployment.stack.template, deployment.host))

    def agentvm(self, *arguments, status=0, stdin="", env=None, cwd=None):
        return self._run([self.command, *arguments], status, stdin, env, cwd)

    def start(self, *arguments, env=None, **streams):
        command, env = [self.command, *arguments], os.environ | (env or {})
        return subprocess.Popen(command, cwd=self.root, env=env, stdin=subprocess.DEVNULL, **streams)

    def pulumi(self, *arguments, status=0, stdin=""):
        """Run plain pulumi, in the environment that the manual gives for it."""
        return self._run(["pulumi", "--non-interactive", *arguments], status, stdin, self._variables)

    @cached_property
    def _variables(self):
        return json.loads(self.agentvm("env", "--json").stdout)

    def pending(self):
        """Return what `up` would do, as (operation, type, name)."""
        steps = json.loads(self.pulumi("preview", "--json").stdout)["steps"]
        found = [(step["op"], *step["urn"].split("::")[-2:]) for step in steps if step["op"] not in ("same", "refresh")]
        return {(op, kind.rpartition(":")[2], name) for op, kind, name in found}

    def verify(self, *arguments, status=0):
        """Run `agentvm verify` on one guest. This is the only place that knows the form of its report."""
        report = json.loads(self.agentvm("verify", "--json", *arguments, status=status).stdout)
        results = {check["name"]: check["result"] for check in report["checks"]}
        return Verdict(results, [each["exception"] for each in report["exceptions"]])

    def plain_pytest(self, check):
        """Run one slow check for `agent` with plain pytest, as the manual says, and return whether it passed."""
        command = [self.command.with_name("python"), "-m", "pytest", "--pyargs", "agentvm.checks", "-k", check]
        return "1 passed" in self._run(command, 0, "", {"AGENTVM_CHECKS": "full", GUEST_VARIABLE: "agent"}).stdout

    def fetches(self, name, guest="agent"):
        return not self.agentvm(
            "exec", guest, "--", "curl", "-sf", "-m", "60", f"http://{name}/", status=None
        ).returncode

    def boot_ids(self, *machines):
        return [self.as_root(BOOT_ID, name).stdout for name in machines]

    def kill(self, machine):
        """Kill a machine's QEMU, as a power cut would."""
        deployment = self.deployment
        target = deployment.gateway if machine == "gateway" else deployment.machine(machine)
        os.kill(int(self.files.private("vms", machine, "qemu.pid").read_text().split()[0]), signal.SIGKILL)
        assert eventually(lambda: deployment.host.vm(target).power() == "stopped", timeout=30)

    def dev(self, script, guest="agent", status=0):
        return self.agentvm("exec", guest, "--", "bash", "-c", script, status=status).stdout.strip()

    def as_root(self, script, guest="agent", stdin=b""):
        deployment = self.deployment
        ssh = deployment.ssh(deployment.gateway if guest == "gateway" else deployment.machine(guest), ADMIN)
        ssh.open()
        return ssh.run(["sudo", "bash", "-c", script], stdin=stdin)

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())

    @contextmanager
    def internet(self):
        host = self.deployment.host
        host.open_network()
        with internet_beside(host.network.get(), LocalNetwork.ROUTER) as internet:
            yield internet

    def trust(self, authority):
        """Make `agent` and the gateway trust the stand-in internet's certificate authority."""
        for machine in ("agent", "gateway"):
            self.as_root("cat >> /etc/ssl/certs/ca-certificates.crt", machine, authority.cert_pem.bytes())
        self.as_root("systemctl restart agentvm-proxy", "gateway")

    def trust_forge(self):
        (self.root / "firewall/forges").mkdir(parents=True)
        (self.root / "firewall/forges/github.txt").write_text(f"{FORGE}\n")

    def disconnect(self):
        """Drop every SSH connection, as closing a laptop's lid would."""
        deployment = self.deployment
        for machine in lasting_machines(deployment.stack):
            disconnect(self.files, deployment.host, machine)

    def paths(self, pattern):
        """List the paths that match, in the project and in its state directory."""
        return [*self.root.rglob(pattern), *self.files.project.private().rglob(pattern)]

    def recorded_pids(self):
        return [int(path.read_text().split()[0]) for path in self.files.private().rglob("*.pid")]

    def processes(self):
        """List the command lines of whatever runs in the project or its state directory, or names either."""
        found, places = [], [str(self.root), str(self.files.project.private())]
        for process in Path("/proc").glob("[0-9]*"):
            try:
                words = (process / "cmdline").read_text().replace("\0", " ")
                if words and any(place in f"{(process / 'cwd').readlink()} {words}" for place in places):
                    found.append(words)
            except OSError:
                continue
        return found

    def _run(self, command, status, stdin, env, cwd=None):
        result = subprocess.run(
            command, cwd=cwd or self.root, input=stdin, capture_output=True, text=True, env=os.environ | (env or {})
        )
        if status is not None:
            assert result.returncode == status, result.stdout[-6000:] + result.stderr[-3000:]
        return result
