"""A guest without a VM: the real scripts, git and ssh run in a sandbox with its own root and loopback."""

import shutil
from pathlib import Path

import pytest

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.guest import payload
from agentvm.guest.configure import Settings, guest_payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.project import edit
from tests.claude.box import Box
from tests.support import stacks

INSTALL = ("bash", "install.sh")
PAYLOAD_HOME = "/run/agentvm/home"
# A stand-in for setpriv, because the sandbox has only one user and cannot switch to another.
SETPRIV = '#!/bin/sh\nshift 6\nexec env -i HOME=/home/dev PATH=/usr/bin "$@"\n'


class Guest:
    def __init__(self, box, directory):
        self.box, self.home, self.is_on = box, box.home, True
        stack = stacks.text(stacks.LOCAL, {"network.topology": "isolated", "guests.agent.allow": ["github"]})
        self.files = stacks.project(directory / "project", local=stack).stack()
        (box.home / ".claude.json").unlink()
        box.write("/etc/gitconfig", "[init]\n\tdefaultBranch = main\n")
        box.write("/etc/skel/.bashrc", "stock\n")
        box.write("/etc/machine-id", "0123456789abcdef0123456789abcdef\n")
        box.write("/etc/agentvm/seal", "made up")
        box.write("/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
        box.write("/usr/local/bin/setpriv", SETPRIV, 0o755)

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())

    @property
    def machine(self):
        return self.deployment.machine("agent")

    def set(self, key, value):
        edit.set_key(self.files, key.split("."), value)

    def unpack(self):
        content = guest_payload(self.files, self.machine, Settings.for_guest(self.deployment.stack, "agent"))
        unpack = ["tar", "--extract", "--touch", "--directory", self.box.root]
        process.run(unpack, stdin=payload.archive(content, "/run/agentvm"))

    def configure(self):
        self.unpack()
        done = self.box.run(*INSTALL, cwd=PAYLOAD_HOME, root=True)
        assert done.returncode == 0, done.stderr

    def sh(self, script, status=0):
        done = self.box.run("bash", "-ec", script, cwd="/home/dev")
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).strip()

    def roll_back(self):
        """Imitate a rollback to a `base` that has no repository, sign-in or key."""
        for path in (self.home, self.box.path("/etc/agentvm/deploy-keys")):
            shutil.rmtree(path, ignore_errors=True)
        self.home.mkdir()
        self.configure()


class FakeSsh:
    """Replaces `Ssh`, and runs each command in the guest's sandbox."""

    alias = "agent"

    def __init__(self, guest, user="dev"):
        self.guest, self.user = guest, user

    def open(self):
        if not self.guest.is_on:
            raise UnreachableError("agent is stopped", "run `agentvm start`")

    def bounded(self, command, source, sink, **limits):
        as_root = self.user == ADMIN and command[0] == "sudo"
        inside = self.guest.box.command(*command[as_root:], cwd="/home/dev", root=as_root)
        return process.bounded(inside, source, sink, **limits)


@pytest.fixture
def home_file(tmp_path, monkeypatch):
    """Return a function that writes a file in the user's home directory, which is a scratch directory."""
    (home := tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(home))

    def write(name, content="mine\n", mode=0o644):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(mode)
        return path

    return write


@pytest.fixture
def guest(tmp_path, home_file, monkeypatch):
    (tmp_path / "box").mkdir()
    with Box(tmp_path / "box", Path("/usr/bin/false")) as box:
        guest = Guest(box, tmp_path)
        monkeypatch.setattr(Deployment, "ssh", lambda _deployment, _machine, user: FakeSsh(guest, user))
        yield guest
