"""`runs.notify` is the user's own command, and may do anything."""

import os
import signal
from pathlib import Path

from agentvm.waiting import eventually
from tests.support.paths import AGENTVM


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_command_may_call_agentvm(desk):
    calls, report = desk.root / "calls", desk.root / "report"
    # If it is called recursively, the command exits at once and leaves no process behind.
    command = f"echo >> {calls}; [ $(wc -l < {calls}) = 1 ] && timeout 30 {AGENTVM} runs > {report}"
    desk.declare(runs={"notify": command})
    run = desk.run("commit two")["id"]
    assert run in report.read_text()
    assert calls.read_text() == "\n"
    assert desk.cli_json("runs", "show")["notified"]


def test_the_commands_background_processes_are_not_waited_for(desk):
    desk.declare(runs={"notify": f"sleep 30 & echo $! > {desk.root}/pid"})
    desk.run("commit two")
    pid = int((desk.root / "pid").read_text())
    assert is_alive(pid)
    os.kill(pid, signal.SIGTERM)


def test_a_command_that_hangs_is_killed_with_its_children(desk, monkeypatch):
    monkeypatch.setattr("agentvm.work.runs.notify.TIMEOUT", 1)
    desk.declare(runs={"notify": f"sleep 300 & echo $! > {desk.root}/pid; wait"})
    assert "runs.notify failed" in desk.cli("run", "--repo", desk.app, "commit two").err
    assert eventually(lambda: not is_alive(int((desk.root / "pid").read_text())), timeout=20)


def test_a_command_that_fails_is_called_once_for_each_run(desk):
    desk.declare(runs={"notify": f"echo $AGENTVM_RUN_ID >> {desk.root}/calls; false"})
    (jobs := desk.root / "jobs.yaml").write_text("- commit a\n- commit b\n- commit c\n")
    runs = desk.cli_json("run", "--each", jobs, "--repo", desk.app)["runs"]
    assert (desk.root / "calls").read_text().split() == [run["id"] for run in runs]
