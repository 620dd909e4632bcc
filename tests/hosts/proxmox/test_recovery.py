import json
import os
import socket
import subprocess

import psutil
import pytest

from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import Engine
from agentvm.engine.locks import engine_holder
from agentvm.engine.recovery import recover
from agentvm.errors import FailedError

pytestmark = pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")

ROOT = {"urn": "urn:pulumi:lab::agentvm::pulumi:pulumi:Stack::agentvm-lab", "type": "pulumi:pulumi:Stack"}


def lock(lab, pid, hostname):
    path = lab.files.project.private("state/.pulumi/locks/organization/agentvm/lab/one.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"pid": pid, "hostname": hostname}))
    return path


@pytest.fixture
def dead_pid():
    with subprocess.Popen(["true"]) as child:
        return child.pid


def test_a_killed_runs_lock_torn_write_and_pending_operations_are_cleared(lab, dead_pid):
    engine = Engine(lab.files)
    engine.select()
    stored = lab.files.project.private("state/.pulumi/stacks/agentvm/lab.json")
    checkpoint = json.loads(stored.read_text())
    latest = checkpoint["checkpoint"].setdefault("latest", {"manifest": {"time": "2026-01-01T00:00:00Z"}})
    deleted = {"urn": "urn:pulumi:lab::agentvm::a:b:C::deleted", "type": "a:b:C", "pendingReplacement": True}
    root = ROOT | {"dependencies": [deleted["urn"]]}
    latest |= {"resources": [deleted, root], "pending_operations": [{"resource": ROOT, "type": "updating"}]}
    stored.write_text(json.dumps(checkpoint))
    stored.with_name("lab.json.attrs").write_bytes(b"")
    stale = lock(lab, dead_pid, socket.gethostname())

    assert [resource.urn for resource in recover(engine)] == [ROOT["urn"]]
    assert not stale.exists()
    assert "pending_operations" not in stored.read_text()


@pytest.mark.parametrize("here", [True, False])
def test_a_lock_that_may_be_live_stands(lab, dead_pid, here):
    held = lock(lab, os.getpid(), socket.gethostname()) if here else lock(lab, dead_pid, "elsewhere")
    with pytest.raises(FailedError, match="has locked this stack"):
        recover(Engine(lab.files))
    assert held.exists()


def test_a_killed_holder_that_is_reaped_while_we_look_has_gone(lab, monkeypatch):
    with subprocess.Popen(["true"]) as zombie:
        stale, status = lock(lab, zombie.pid, socket.gethostname()), psutil.Process.status

        def reaping_first(holder):
            zombie.wait()
            return status(holder)

        monkeypatch.setattr(psutil.Process, "status", reaping_first)
        assert engine_holder(Engine(lab.files)) is None
        assert not stale.exists()
