"""The gateway dies, the workstation restarts, or a guest never lets anybody in."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from agentvm.guest.ssh import connection
from agentvm.hosts.local import qemu
from agentvm.hosts.local.monitor import short
from agentvm.waiting import eventually
from tests.faults.workstation import PATIENCE, UP
from tests.support.faults import swept

pytestmark = pytest.mark.faults


def test_a_run_is_collected_once_the_gateway_is_back(desk):
    desk.run(*desk.job("behind-the-gateway", "--detach"))
    desk.kill_machine("gateway")
    assert "gateway is stopped" in desk.start("runs").wait().said
    desk.start("exec", "--", "true").fails("gateway is stopped", "agentvm start")
    desk.run("start")
    assert eventually(lambda: desk.run("runs") and "behind-the-gateway" in desk.fetched(), timeout=PATIENCE)


@swept
@pytest.mark.parametrize("words", [UP, ("rollback", "--force"), ("rebuild", "--force")], ids=lambda words: words[0])
def test_each_command_brings_the_gateway_back(desk, words):
    desk.kill_machine("gateway")
    desk.run(*words)


@swept
def test_the_gateway_dies_while_a_guest_is_waited_for(desk):
    desk.kill_machine("agent")
    command = desk.held("start ssh .*agent.agentvm.config .* true", "start")
    (closed := desk.guest.root / "no-sshd-agent").touch()
    desk.kill_machine("gateway")
    command.release().fails("the gateway stopped while agent was booting")
    closed.unlink()
    desk.run("start")


def test_a_restart_during_up_after_which_others_have_our_process_ids(desk):
    desk.kill_machine("agent")
    desk.held("start .*qemu-system", *UP)
    desk.power_cut()
    (lock,) = desk.project.glob(".agentvm/state/.pulumi/locks/**/*.json")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        taken = {"pid": stranger.pid, "timestamp": "2026-01-01T00:00:00.123456789+01:00"}
        lock.write_text(json.dumps(json.loads(lock.read_text()) | taken))
        for record in desk.files.private().rglob("*.pid"):
            record.write_text(f"{stranger.pid} {record.read_text().partition(' ')[2]}")
        desk.start("exec", "--", "true").fails("is stopped", "agentvm start")
        assert "the last run was interrupted" in desk.run(*UP).said
        assert stranger.poll() is None
        stranger.kill()


@swept
def test_a_run_follows_a_restart_that_emptied_the_pid_files(desk):
    desk.power_cut()
    for record in desk.files.private().rglob("*.pid"):
        record.write_bytes(b"")
    desk.run(*desk.job("morning"))
    assert "morning" in desk.fetched()


def test_a_guest_without_sshd_is_reported_long_before_the_wait_ends(desk, monkeypatch):
    monkeypatch.setenv("PATH", str(desk.root / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(connection, "QUIET_WAIT", 0)
    (closed := desk.guest.root / "no-sshd-agent").touch()
    console = desk.vm() / qemu.CONSOLE
    console.write_bytes(b"[\x1b[0;1;31mFAILED\x1b[0m] Failed to start \x1b[0;1;39mssh.service\x1b[0m\x07.\r\n")
    said = []
    monkeypatch.setattr(
        connection.progress, "say", lambda message: (said.append(message), closed.unlink(missing_ok=True))
    )
    deployment = desk.deployment
    deployment.ssh(deployment.machine("agent"), connection.ADMIN).wait()
    assert "Failed to start ssh.service" in said[0]
    assert (str(console) in said[0], said[0].isprintable()) == (True, True)


def test_a_guest_that_a_killed_snapshot_left_frozen_is_thawed(desk):
    """QEMU's socket has no agent behind it, so one of the test's takes its place."""
    orders = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as line, line.makefile("rb") as requests:
                    mark = json.loads(requests.readline().lstrip(b"\xff"))["arguments"]["id"]
                    orders.append(json.loads(requests.readline())["execute"])
                    if orders[-1] == "guest-fsfreeze-freeze":
                        command.kill()
                    else:
                        line.sendall(b'{"return": %d}\n{"return": 0}\n' % mark)

    with socket.socket(socket.AF_UNIX) as listener, short(desk.vm() / qemu.AGENT) as path:
        (desk.vm() / qemu.AGENT).unlink()
        listener.bind(path)
        listener.listen()
        command = desk.start("snapshot")
        threading.Thread(target=serve, daemon=True).start()
        assert (command.status, orders[-1]) == (-9, "guest-fsfreeze-freeze")
        assert "frozen" in desk.run("exec", "--", "true").said
        assert orders[-1] == "guest-fsfreeze-thaw"
        listener.shutdown(socket.SHUT_RDWR)
