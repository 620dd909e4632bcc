"""This computer's programs with an /etc and a /usr/local of their own, into which the real script installs."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from agentvm.authority import as_pem
from agentvm.guest import payload
from tests.support import clients
from tests.support.standins.internet import RESOLVER

ADDRESS = "10.214.0.4"
OWN = "own.example"  # Its certificate is from a CA of the user's own.
OUTSIDE = "outside.example"  # Its certificate is from the gateway's CA, which is not valid for it.
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PUBLIC_ROOT = trustme.CA().cert_pem.bytes().decode()

# Each action of client.sh, and the program that it needs.
CLIENTS = {
    "curl_get": "curl",
    "wget_get": "wget",
    "git_get": "git",
    "apt_get": "apt-get",
    "python_get": "python3",
    "node_get": "node",
    "npm_install": "npm",
    "pip_install": "pip",
    "uv_install": "uv",
    "go_install": "go",
    "cargo_install": "cargo",
}

# What the clients need of this computer's /etc. It leaves out their settings, which may name a mirror.
KEPT = [
    "alternatives",
    "ld.so.cache",
    "maven/m2.conf",
    "maven/logging",
    *(java.name for java in Path("/etc").glob("java-*")),
]


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


class Issuers:
    """Takes the place of the stand-in internet's CA."""

    def __init__(self, directory, gateway):
        self._directory, self.gateway, self._own = directory, gateway, trustme.CA()
        self.own = self._own.cert_pem.bytes().decode()

    def issue_cert(self, name):
        if name == OWN:
            return self._own.issue_cert(name)
        file = self._directory / f"{uuid.uuid4()}.pem"
        file.write_text(self.gateway.issue([name])[name])
        return SimpleNamespace(configure_cert=lambda context: context.load_cert_chain(file))


class Guest:
    def __init__(self, root, netns, variables):
        self.root, self._netns = root, netns
        self.variables = {
            "PATH": f"/usr/local/sbin:{os.environ['PATH']}:/usr/sbin",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            "npm_config_globalconfig": os.devnull,
            **variables,
        }
        self.write("/etc/environment", "LANG=C.UTF-8\n")
        self.write("/etc/resolv.conf", f"nameserver {RESOLVER}\n")
        self.write("/etc/passwd", "root:x:0:0::/:/bin/sh\ndev:x:0:0::/:/bin/sh\n")
        self.write("/etc/ca-certificates.conf", "# None of the distribution's\n")
        self.write("/etc/apt/apt.conf.d/empty", "")
        self.write("/usr/local/share/ca-certificates/public.crt", PUBLIC_ROOT)
        self.write(BUNDLE, PUBLIC_ROOT)
        self.path("/usr/local/sbin").mkdir()

    def path(self, name):
        return self.root / name.lstrip("/")

    def write(self, name, text, mode=0o644):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        self.path(name).chmod(mode)

    def files(self):
        """Return the content of each file that the script may change, and the target of each link."""
        paths = [path for top in ("etc", "usr") for path in (self.root / top).rglob("*")]
        links = {path: path.readlink() for path in paths if path.is_symlink()}
        return links | {path: path.read_text() for path in paths if path not in links and path.is_file()}

    def command(self, *command, cwd=None):
        scratch = str(self.root.parent)
        options = ["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
        options += ["--cap-add", "ALL", "--tmpfs", "/tmp", "--bind", scratch, scratch, "--chdir", cwd or scratch]
        for name in ("/etc", "/usr/local/share", "/usr/local/sbin"):
            options += ["--bind", self.path(name), name]
        for name in (f"/etc/{name}" for name in KEPT):
            options += ["--ro-bind-try", name, name]
        return [*self._netns.enter, "bwrap", *options, *command]

    def run(self, *command, cwd=None):
        """Run a command with the variables that a login would have."""
        lines = self.path("/etc/environment").read_text().splitlines()
        login = dict(line.split("=", 1) for line in lines if "=" in line)
        arguments, variables = self.command(*command, cwd=cwd), self.variables | login
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(arguments, env=variables, text=True, timeout=300, **pipes)

    def deliver(self, certificate, before=""):
        """Run install.sh as configure.sh does, after the shell commands `before`, and return what it says."""
        for name, content in payload.shipped("guest/trust").items():
            self.write(f"/payload/{name}", content.decode())
        self.write("/payload/ca.crt", certificate and as_pem(certificate))
        done = self.run("bash", "-c", f"{before}\numask 022; bash install.sh", cwd=self.path("/payload"))
        assert done.returncode == 0, done.stdout
        return done.stdout

    def client(self, action):
        return self.run("bash", clients.SCRIPT, action)
