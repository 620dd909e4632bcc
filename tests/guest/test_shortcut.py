"""When a repeated `exec` skips reading the stack. The `ssh` program is a stub, which notes the guest's name."""

import os
import subprocess
import sys
import time

import pytest

from agentvm import entry, files, pidfile
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import shortcut, sockets
from agentvm.guest.ssh.config import SshConfig
from agentvm.guest.ssh.shortcut import Shortcut
from agentvm.hosts.local import qemu
from agentvm.project import edit, shared
from tests.support import stacks

STUB = """#!/bin/sh
for word; do guest=$last last=$word; done
case "$*" in
    *"-O check"*) test -e master ;;
    *"-O exit"*) rm master ;;
    *) test -e master || exit 255; echo "$guest" >>called; eval "$last" ;;
esac
"""


@pytest.fixture
def run_exec(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["agentvm", "exec", *arguments])
        with pytest.raises(SystemExit) as ended:
            entry.main()
        return ended.value.code

    return run


@pytest.fixture
def vms(tmp_path, monkeypatch, run_exec):
    """Run one `exec` in an isolated stack. Return each machine's directory, and the process that is its QEMU."""
    guests = {"agent": {"default": True}, "other": {}}
    root = tmp_path / "project"
    stacks.project(root, lab=stacks.text(stacks.LOCAL, {"network.topology": "isolated", "guests": guests}))
    files.write(tmp_path / "bin/ssh", STUB, 0o755)
    files.write(root / "below/master", "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(root / "below")
    monkeypatch.setattr(SshConfig, "socket", lambda _: root / "below/master")
    monkeypatch.setattr(sockets, "directory", lambda: tmp_path)
    monkeypatch.setattr(shortcut, "_CLOCK_STEP", 0)
    deployment, found = Deployment.open(), {}
    for machine in (deployment.gateway, *deployment.machines()):
        vm, process = deployment.vm(machine), subprocess.Popen(["sleep", "600"])
        files.write(vm.directory / qemu.DISK, b"")
        pidfile.write(vm.process.pid_file, process.pid)
        found[machine.name] = vm.directory, process
    for _ in range(2):  # The first call makes the stack's keys, which is a change.
        assert run_exec("--", "true") == 0
    assert Shortcut(["exec"]).find()
    time.sleep(0.02)  # A file's times go by the kernel's tick.
    yield found
    for _, process in found.values():
        process.kill()
        process.wait()


def test_a_repeated_exec_keeps_its_status_and_reads_no_stack(vms, run_exec, monkeypatch):
    monkeypatch.delattr(Deployment, "open")
    assert run_exec("--", "sh", "-c", "exit 7") == 7
    assert run_exec("--", "sh", "-c", "exit 255") == 255


def test_an_edit_of_the_stack_applies_to_the_very_next_exec(vms, run_exec):
    stack = Deployment.open().files
    edit.set_key(stack, ("guests",), {"agent": {}, "other": {"default": True}})
    run_exec("--", "true")
    assert (stack.project.root / "below/called").read_text().split()[-2:] == ["agent", "other"]


CHANGES = {
    "another stack": lambda root, vms: files.write(root / "stacks/Pulumi.second.yaml", ""),
    "a nearer project": lambda root, vms: files.write(root / "below/Pulumi.yaml", ""),
    "a new mount": lambda root, vms: shared.record_mounts(root, vms["other"][0], [root / "below"]),
    "a frozen guest": lambda root, vms: files.write(vms["agent"][0] / "frozen", ""),
    "a killed guest": lambda root, vms: (vms["agent"][1].kill(), vms["agent"][1].wait()),
    "a killed gateway": lambda root, vms: (vms["gateway"][1].kill(), vms["gateway"][1].wait()),
    "a closed connection": lambda root, vms: (root / "below/master").unlink(),
    "a newer connection": lambda root, vms: files.write(root / "below/master", ""),
    "a damaged record": lambda root, vms: next(root.parent.glob("*.shortcut")).write_text("{"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_ends_the_shortcut(vms, tmp_path, change):
    CHANGES[change](tmp_path / "project", vms)
    assert Shortcut(["exec"]).find() is None


def test_a_shortcut_is_for_the_same_words_and_variables_only(vms, monkeypatch):
    assert Shortcut(["exec", "other"]).find() is None
    assert Shortcut(["exec", "--stack", "other"]).find() is None
    monkeypatch.setenv("AGENTVM_STACK", "other")
    assert Shortcut(["exec"]).find() is None


def test_a_file_that_changed_while_it_was_read_leaves_no_shortcut(vms, tmp_path):
    late = Shortcut(["exec", "other"])
    time.sleep(0.02)
    (tmp_path / "source").touch()
    late.save(Shortcut(["exec"]).find(), [tmp_path / "source"], [])
    assert late.find() is None


def test_a_command_whose_connection_is_lost_is_not_run_again(vms, run_exec, tmp_path):
    assert run_exec("--", "sh", "-c", "echo ran >>ran; rm master; exit 255") == 3
    assert (tmp_path / "project/below/ran").read_text() == "ran\n"


def test_a_command_that_loses_the_gateway_says_so(vms, run_exec, capsys):
    assert run_exec("--", "sh", "-c", f"kill -KILL {vms['gateway'][1].pid}; sleep 0.2; rm master; exit 255") == 3
    assert "gateway is stopped" in capsys.readouterr().err


@pytest.mark.parametrize("option", [("-L", "3000"), ("--env", "PATH")])
def test_an_option_that_a_shortcut_would_drop_leaves_none(vms, run_exec, option):
    run_exec(*option, "--", "true")
    assert Shortcut(["exec", *option]).find() is None
