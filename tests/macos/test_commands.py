"""The commands on macOS, or on Linux made to look like macOS. SSH and `security` are stubs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentvm import process
from agentvm.errors import FailedError
from agentvm.hosts.proxmox.trust import ca, keychain, tls
from tests.macos import SITE
from tests.support import stacks

IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys, unittest.mock
sys.modules["psutil"] = unittest.mock.Mock()  # It has a build for macOS, which a Linux that passes for one lacks.
import agentvm, components.backends.proxmox
for module in pkgutil.walk_packages(agentvm.__path__, "agentvm."):
    if not module.name.endswith(("__main__", ".courier")):
        importlib.import_module(module.name)
"""


@pytest.fixture
def home(lab, monkeypatch):
    (home := lab.root / "home").mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("security.sh"), lab.root / "bin" / "security")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
    monkeypatch.setattr(keychain, "_is_macos", lambda: True)
    return home


def run(home, *commands):
    listed = json.dumps([command.split() for command in commands])
    program = [sys.executable, "-m", "tests.macos.commands", home / "ends.json"]
    done = subprocess.run(program, input=listed, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return {
        " ".join(end["words"]): (end["status"], end["said"]) for end in json.loads((home / "ends.json").read_text())
    }


@pytest.mark.parametrize(
    "linux_only_code",
    ["import os; os.memfd_create", "open('/proc/self/stat')", "from agentvm import process; process.run(['unshare'])"],
)
def test_the_simulated_macos_lacks_linux_features(home, linux_only_code):
    assert subprocess.run([sys.executable, "-c", linux_only_code], capture_output=True, check=False).returncode


def test_every_module_can_be_imported(home):
    done = subprocess.run([sys.executable, "-c", IMPORT_EVERY_MODULE], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_proxmox_commands_work(home, lab, pve):
    vm = lab.plant_guest()
    vm.api.put(f"{vm.path}/config", agent=1)
    lab.deployment().host.vm(lab.machine()).snapshots.take("base")
    shown = ca.fingerprint(ca.server_certificate(pve.endpoint))
    ends = run(
        home,
        f"init {home}/new --endpoint {pve.endpoint} --fingerprint {shown} --workstation 192.0.2.20",
        *("check", "trust", "start", "status", "exec -- true", "ssh-config", "snapshot mine", "snapshots"),
        *("rollback mine --force", "runs", "repo list", "firewall render", "firewall audit", "stop", "prune"),
        *("update --dry-run --no-claude --patches", "harden --dry-run"),
    )
    assert {words: said for words, (status, said) in ends.items() if status} == {}
    assert list(pve.vm(vm.id).snapshots) == ["base", "mine"]
    assert pve.vm(vm.id).status == "stopped"


def test_the_local_host_refuses_in_one_line(home, tmp_path, monkeypatch):
    stacks.project(tmp_path / "local", local=stacks.text(stacks.LOCAL))
    monkeypatch.chdir(tmp_path / "local")
    ends = run(home, "init fresh", "up", "status", "doctor", "update", "down --all")
    refusal = "error: the local host needs Linux\nfix: use a Proxmox host: `agentvm init --host proxmox`\n"
    assert set(ends.values()) == {(2, refusal)}
    assert not Path("fresh").exists()


def test_the_ca_is_trusted_once_for_the_endpoint_alone(home, lab, pve, capfd):
    def finding():
        deployment = lab.deployment()
        return next(found for found in deployment.host.diagnose(deployment.stack) if found.name == "keychain")

    host = lab.deployment().host
    assert finding().result == "problem"
    (home / "cancelled").touch()
    with pytest.raises(FailedError, match="was not added"):
        host.plugin.prepare()
    (home / "cancelled").unlink()
    host.plugin.prepare()
    assert (home / "keychain").read_text().startswith("add-trusted-cert -r trustRoot -p ssl -s 127.0.0.1 -k ")
    capfd.readouterr()
    host.plugin.prepare()
    assert finding().result == "ok"
    assert capfd.readouterr().err == ""

    digest = ca.fingerprint(ca.read(tls.pinned_ca(lab.files))).replace(":", "")
    (home / "listing").write_text(f"SHA-256 hash: {digest}\n")
    assert any(f"delete-certificate -t -Z {digest}" in left.commands[0] for left in host.installation.manual_steps())


@pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS's own `security`")
def test_the_real_keychain_accepts_our_commands(pve, monkeypatch):
    monkeypatch.setattr(keychain, "_is_macos", lambda: True)
    assert b"hash" in process.run(["security", "find-certificate", "-a", "-Z"]).stdout
    (finding,) = keychain.diagnose(pve.endpoint, pve.ca_file)
    assert "Cert Verify Result" in finding.detail
