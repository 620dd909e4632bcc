"""A local stack as release 9e26ed3 left it, with the real Pulumi and a guest that is off."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agentvm.project import Project, StackFiles
from tests.formats import samples


class Desk:
    def __init__(self, root, cli):
        self.root, self.cli = root, cli
        self.files = StackFiles(Project(root), "lab")

    def run(self, *words):
        ended = self.cli(*words)
        assert ended.status == 0, ended
        return ended.out

    def refusal(self, *words):
        ended = self.cli(*words)
        assert ended.status > 0, ended
        return ended.err

    def repair(self, refusal):
        return self.run(*advised(refusal))

    def shell(self, script, *, program="sh", cwd=None):
        """With `agentvm` on its PATH."""
        script = f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n{script}'
        return subprocess.run([program, "-c", script], cwd=cwd or self.root, capture_output=True, text=True, input="")

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def new_backend(self, name):
        (directory := self.root.parent / name).mkdir()
        return directory

    @property
    def own_backend(self):
        return self.files.project.private("state")

    def backend_in_use(self):
        return json.loads(self.run("env", "--json"))["PULUMI_BACKEND_URL"]


def advised(refusal):
    """The arguments of the `agentvm rebind` that a refusal gives as its fix."""
    return shlex.split(re.search(r"`agentvm (rebind[^`]*)`", " ".join(refusal.split()))[1])


def urns_in(backend, name="agentvm/lab"):
    path = backend / f".pulumi/stacks/{name}.json"
    checkpoint = json.loads(path.read_text())["checkpoint"] if path.exists() else {}
    latest = checkpoint.get("latest") or checkpoint.get("Latest") or {}  # As `pulumi stack import` writes it.
    return [resource["urn"] for resource in latest.get("resources", [])]


@pytest.fixture
def blank(cli, tmp_path, monkeypatch):
    """A directory with no project in it."""
    for name in ("cache", "state", "data"):
        monkeypatch.setenv(f"XDG_{name.upper()}_HOME", str(tmp_path / name))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "pulumi"))
    (tmp_path / "pulumi").mkdir()
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    return Desk(root, cli)


@pytest.fixture
def new(blank):
    """After `init`."""
    blank.run("init", "--stack", "lab")
    blank.edit("stacks/Pulumi.lab.yaml", "kind: local", "kind: local\n    uplink: false")
    return blank


@pytest.fixture
def old(blank):
    samples.restore_project("local-lan", blank.files)
    blank.files.private("vms", "agent", "disk.qcow2").touch()
    return blank


@pytest.fixture
def log_in(tmp_path):
    return lambda backend: (tmp_path / "pulumi/credentials.json").write_text(json.dumps({"current": backend.as_uri()}))
