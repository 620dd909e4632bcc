"""How `Ssh` handles the results of the `ssh` program, which is a stub here."""

import os

import pytest

from agentvm import files, process
from agentvm.errors import UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.guest.ssh.config import SshConfig
from agentvm.hosts.local import qemu
from tests.support import stacks

# The stub's shared connection stays open while the file `master` exists, even if the guest has stopped.
STUB = """#!/bin/sh
for last; do :; done
case "$*" in
    *"-O check"*) test -e master ;;
    *"-O exit"*) rm master ;;
    *) test -e master || exit 255; eval "$last" ;;
esac
"""


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    stacks.project(tmp_path, lab=stacks.text(stacks.LOCAL))
    files.write(tmp_path / "bin" / "ssh", STUB, 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "master").touch()
    monkeypatch.setattr(SshConfig, "socket", lambda _: tmp_path / "master")
    return Deployment.open()


@pytest.fixture
def guest(deployment):
    return deployment.ssh(deployment.machine("agent"), connection.DEV)


def test_input_and_both_outputs_pass_or_go_to_the_log(guest, tmp_path):
    command, data = ["sh", "-c", "cat; echo err >&2; exit 3"], b"x" * 1_000_000
    result = guest.run(command, stdin=data)
    assert result.returncode == 3
    assert result.stdout == data
    assert result.stderr == b"err\n"
    assert guest.run(["true"], stdin=data).returncode == 0
    for _ in range(2):
        guest.run(command, stdin=b"in\n", log=tmp_path / "log")
    assert (tmp_path / "log").read_text() == "in\nerr\n" * 2


def test_a_guest_fills_neither_memory_nor_a_log(guest, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "OUTPUT_LIMIT", 1 << 20)
    for script, log in (("exec yes", None), ("exec yes >&2", tmp_path / "log")):
        with pytest.raises(process.TooMuchOutputError, match="agent answered a command with over 1 MiB"):
            guest.run(["eval", script], log=log)
    assert (tmp_path / "log").stat().st_size <= 1 << 20


def test_the_connection_to_a_guest_that_was_killed_is_not_waited_for(deployment, guest):
    files.write(deployment.host.vm(deployment.machine("agent")).directory / qemu.DISK, b"")
    with pytest.raises(UnreachableError, match="agent is stopped"):
        guest.open()


def test_configuration_is_written_only_when_it_changes(guest):
    def written():
        guest.open()
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in guest.config.parent.iterdir()}

    assert written() == written()
    guest.config.write_text("")
    guest.open()
    assert "StrictHostKeyChecking yes" in guest.config.read_text()
