"""Two computers that share one stack, with the real engine and plugin."""

import json
import shutil

import pytest

from agentvm import process
from agentvm.project import Project
from tests.plugin.helpers import starts, uuid
from tests.support.pve import tokens
from tests.support.pve.project import GATEWAY, GUEST

pytestmark = pytest.mark.plugin


def test_either_computer_converges_a_shared_state_and_neither_begins_another(cli, project, pve, tmp_path, monkeypatch):
    first, second = project.root, tmp_path / "second"

    def move_to(root):
        """Switch to another computer, which gets the files that git would bring and the fake `ssh`'s records."""
        ignored = shutil.ignore_patterns(".agentvm", ".venv", "home", "bin")
        shutil.copytree(project.root, root, ignore=ignored, dirs_exist_ok=True)
        project.root, project.files = root, Project(root).stack()
        monkeypatch.chdir(root)
        monkeypatch.setenv("PULUMI_HOME", str(root / "home/pulumi"))

    def run(*words, status=0):
        ended = cli(*words)
        assert ended.status == status, ended.out + ended.err
        return ended.out + ended.err

    def use_backend(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path / name}")

    def identities_and_starts():
        return [(uuid(pve, vmid), len(starts(pve, vmid))) for vmid in (GATEWAY, GUEST)]

    monkeypatch.chdir(first)
    token = tokens.confine(project, monkeypatch).pve.token
    monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    project.engine.set_secret("agentvm:token", token)
    project.isolate().up()
    original = identities_and_starts()

    # Share the state in the way that the manual describes.
    passphrase = (first / ".agentvm/passphrase").read_text()
    use_backend("shared")
    run("rebind", "--backend", f"file://{tmp_path / 'shared'}")

    move_to(second)
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    assert cli("join", "--name", "laptop", stdin=token).status == 0
    run("workstation", "add", "198.51.100.7")
    run("workstation", "remove", "192.0.2.20", "--force")
    project.network["workstations"] = ["198.51.100.7"]
    writes = len(pve.writes)
    assert "lacks Pulumi's state" in run("up", status=1)
    use_backend("empty")
    assert "lacks Pulumi's state" in run("down", "--force", status=1)
    use_backend("shared")
    assert "lacks the stack's passphrase" in run("up", status=1)
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", passphrase)
    use_backend("empty")
    process.run(["pulumi", "stack", "init", "lab"], env={"PULUMI_SKIP_UPDATE_CHECK": "true"})
    run("env")
    assert "another Pulumi state holds VM 200, VM 210" in project.up(succeeds=False)
    assert "does not know its VM 200, 210" in run("up", status=1)
    assert len(pve.writes) == writes

    use_backend("shared")
    move_to(first)
    assert "admitting the computer laptop" in project.up()
    assert identities_and_starts() == original
    assert project.faults() == []

    move_to(second)
    roster = json.loads(project.files.roster_file.read_text())
    project.files.roster_file.write_text(json.dumps(roster | {"slots": {"agent": 2}}))
    assert project.planned() == set()
    run("up", "--no-verify")
    assert identities_and_starts() == original
    kept = project.files.roster_file.read_text()
    project.files.roster_file.write_text(json.dumps(json.loads(kept) | {"since": "2999-01-01T00:00:00Z"}))
    assert "seed lets in only" in run("rebuild", "--force", status=1)
    project.files.roster_file.write_text(kept)
    run("rebuild", "--force")
    assert identities_and_starts()[0] == original[0]
    assert uuid(pve) != original[1][0]
    move_to(first)
    assert project.planned() == set()
