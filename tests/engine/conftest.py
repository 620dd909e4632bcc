"""Fixtures for testing with the real Pulumi CLI, on local stacks whose guests never run."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agentvm.project import Project, StackFiles
from tests.formats import samples
from tests.support.rebind import advised


class Sandbox:
    """A project directory, with shortcuts for running agentvm and shell scripts in it."""

    def __init__(self, root, cli):
        self.root, self.cli = root, cli
        self.files = StackFiles(Project(root), "lab")

    def run(self, *words):
        ended = self.cli(*words)
        assert ended.status == 0, ended
        return ended.out

    def refusal(self, *words):
        """Run a command that must fail, and return its error message."""
        ended = self.cli(*words)
        assert ended.status > 0, ended
        return ended.err

    def repair(self, refusal):
        """Run the `agentvm rebind` command that an error message suggests."""
        return self.run(*advised(refusal))

    def shell(self, script, *, program="sh", cwd=None):
        """Run a shell script with `agentvm` on its PATH."""
        script = f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n{script}'
        return subprocess.run([program, "-c", script], cwd=cwd or self.root, capture_output=True, text=True, input="")

    def edit(self, name, before, after):
        text = (self.root / name).read_text()
        assert before in text
        (self.root / name).write_text(text.replace(before, after))

    def new_backend(self, name):
        (directory := self.root.parent / name).mkdir()
        return directory

    @property
    def own_backend(self):
        return self.files.project.private("state")

    def backend_in_use(self):
        return json.loads(self.run("env", "--json"))["PULUMI_BACKEND_URL"]


@pytest.fixture
def empty(cli, tmp_path, monkeypatch):
    """Return an empty directory, with its own state directory and Pulumi home."""
    for name in ("cache", "state", "data"):
        monkeypatch.setenv(f"XDG_{name.upper()}_HOME", str(tmp_path / name))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "pulumi"))
    (tmp_path / "pulumi").mkdir()
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    return Sandbox(root, cli)


@pytest.fixture
def fresh(empty):
    """Return a project on which only `agentvm init` has run."""
    empty.run("init", "--stack", "lab")
    empty.edit("stacks/Pulumi.lab.yaml", "kind: local", "kind: local\n    uplink: false")
    return empty


@pytest.fixture
def released(empty):
    """Return a project as release 9e26ed3 left it after `up`."""
    samples.restore_project("local-lan", empty.files)
    empty.files.private("vms", "agent", "disk.qcow2").touch()
    return empty


@pytest.fixture
def log_in(tmp_path):
    return lambda backend: (tmp_path / "pulumi/credentials.json").write_text(json.dumps({"current": backend.as_uri()}))
