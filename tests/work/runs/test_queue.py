"""Detached runs, and queues of several runs."""

import json
import os
import pwd
import runpy
import sys

import pytest

from agentvm import data, files, process
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import removal
from agentvm.waiting import eventually
from agentvm.work.runs.queue import Queue, QueueReport
from tests.support.pve.project import GUEST


def test_a_detached_run_is_collected_and_notified_once(desk):
    told = desk.root / "told"
    desk.declare(runs={"notify": f'test -e {told} && {{ echo "$AGENTVM_RUN_OUTCOME"; cat; }} >> {told}'})
    record = desk.run("wait_for_go; commit two", "--detach")
    assert desk.reaches("running")
    desk.agent.answers = False
    (desk.agent.home / "go").touch()
    assert desk.cli_json("runs", status=3)["runs"][0]["state"] == "unknown"

    desk.agent.answers = True
    assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)
    assert Queue(desk.agent).uncollected() == [record["id"]]
    assert desk.reaches("done")
    assert Queue(desk.agent).uncollected() == []
    assert "runs.notify failed" in desk.cli("runs").err
    told.touch()
    assert desk.states() == desk.states() == ["done"]
    outcome, sent = told.read_text().splitlines()
    assert outcome == "done"
    assert json.loads(sent)["id"] == record["id"]
    assert list((desk.agent.root / "var/lib/agentvm-jobs").iterdir()) == []


def test_a_queue_is_dealt_over_the_guests_and_each_runs_one_job_at_a_time(desk):
    for name in ("second", "private"):
        desk.add_guest(name)
    desk.git("clone -q . ../secret")
    desk.declare(repos={"secret": {"source": str(desk.root / "secret"), "guest": "private"}})
    alone = "mkdir $DEV/busy || exit; sleep 0.2; commit {}; rmdir $DEV/busy"
    jobs = [*map(alone.format, "abcd"), {"prompt": "commit e", "repo": "secret/", "max_turns": 3}]
    (desk.root / "jobs.yaml").write_text(json.dumps(jobs))
    runs = desk.cli_json("run", "--each", desk.root / "jobs.yaml", "--repo", desk.app, "--max-turns", "9")["runs"]
    found = {run["work"][0]["files"][0]["path"]: (run["guest"], run["limits"]["turns"]) for run in runs}
    assert found == {"a": ("agent", 9), "b": ("second", 9), "c": ("agent", 9), "d": ("second", 9), "e": ("private", 3)}
    assert {run["work"][0]["commit_count"] for run in runs} == {1}

    assert "gives that repository to private" in desk.cli("run", "agent", "--repo", "secret", "commit f").err
    assert "the stack has several guests" in desk.cli("run", "--repo", desk.app, "commit f").err


def test_stop_ends_a_running_run_and_a_queued_one_and_the_next_goes_on(desk):
    ids = [
        desk.run(prompt, "-d")["id"] for prompt in ("commit two; touch $DEV/begun; wait_for_go", "commit x", "commit y")
    ]
    assert desk.reaches("running", "queued", "queued")
    assert Queue(desk.agent).active() == ids
    assert desk.cli("runs", "stop").status == 2
    assert "has not ended" in desk.cli("run", "--resume", ids[0]).err
    running, queued = desk.cli_json("runs", "stop", *ids[:2])["runs"]
    assert running["outcome"] == "stopped"
    assert running["work"][0]["commit_count"] == 1
    assert queued["outcome"] == "stopped"
    assert queued["started"] is None
    assert desk.cli_json("runs", "attach", ids[2])["runs"][0]["outcome"] == "done"
    assert Queue(desk.agent).active() == []


def test_a_guest_cannot_name_a_job_with_an_escape_sequence(desk):
    desk.agent.lies["report"] = r"""echo '{"now": 1, "jobs": {"\u001b[2J": {"state": "running"}}}'"""
    with pytest.raises(FailedError, match="cannot parse"):
        Queue(desk.agent).active()


def test_a_restart_interrupts_the_running_job_and_those_behind_it_are_sent_again(desk, monkeypatch):
    monkeypatch.setenv("PASSWORD", "made-up")
    first, second = (desk.run(prompt, "-d") for prompt in ("commit two; wait_for_go", "commit three"))
    third = desk.run("commit $PASSWORD", "-d", "--env", "PASSWORD")
    assert desk.reaches("running", "queued", "queued")
    monkeypatch.delenv("PASSWORD")
    desk.agent.crash()
    assert desk.reaches("interrupted", "done", "waiting")
    assert f"--resume {first['id']}" in desk.cli("runs", "show", first["id"]).out
    assert desk.cli_json("runs", "show", second["id"])["work"][0]["commits"][0]["subject"] == "Add three"
    assert f"{third['id']}: it needs PASSWORD" in desk.cli("runs").out

    monkeypatch.setenv("PASSWORD", "made-up")
    (ended,) = desk.cli_json("runs", "attach")["runs"]
    assert desk.git(f"show {ended['result']}:made-up") == "made-up"


def test_a_job_waits_out_a_subscriptions_limit_and_that_uses_none_of_its_time(desk):
    event = {"type": "system", "subtype": "api_retry", "usage_limit": {"resets_at": 4102444800}}
    waiting = desk.run(f"echo '{json.dumps(event)}'; wait_for_go; sleep 9; commit two", "--timeout", "8s", "-d")
    desk.run("commit three", "-d")
    assert desk.reaches("waiting", "queued")
    assert f"{waiting['id']}: the subscription's limit is reached" in desk.cli("runs").out
    (desk.agent.home / "go").touch()
    ended = desk.cli("runs", "attach")
    assert ended.status == 0, ended
    assert "2 runs: 2 succeeded" in ended.out


def test_a_reserved_guest_gets_only_the_jobs_that_name_it(desk):
    desk.add_guest("second")
    desk.declare_guest("agent", reserved=True)
    (desk.root / "jobs.yaml").write_text("- commit a\n- commit b\n- {prompt: commit c, guest: agent}\n")
    runs = desk.cli_json("run", "--each", desk.root / "jobs.yaml", "--repo", desk.app)["runs"]
    assert {run["prompt"]: run["guest"] for run in runs} == {
        "commit a": "second",
        "commit b": "second",
        "commit c": "agent",
    }


def test_the_only_guest_is_no_default_if_it_is_reserved(desk):
    desk.declare_guest("agent", reserved=True)
    (desk.root / "jobs.yaml").write_text("- commit a\n")
    assert "agent is reserved" in desk.cli("run", "--repo", desk.app, "commit a").err
    assert "no guest is free" in desk.cli("run", "--each", desk.root / "jobs.yaml", "--repo", desk.app).err


def test_a_run_that_is_not_collected_holds_up_a_rollback_and_is_lost_with_its_guest(desk):
    desk.lab.deployment().host.vm(desk.lab.machine()).snapshots.take("base")
    record = desk.run("wait_for_go", "-d")
    for command in (["rollback"], ["run", "--fresh", "--repo", desk.app, "commit two"]):
        refused = desk.cli(*command)
        assert refused.status == 1, refused
        assert f"run {record['id']}" in refused.err, refused
    desk.agent.answers = False
    removal.destroy(desk.lab.deployment().host.node.vm(GUEST))
    assert desk.states() == ["lost"]


@pytest.mark.parametrize("entry", [None, "queued/1.a", "running/1.a"])
def test_only_a_guest_with_a_job_starts_python_to_list_them(tmp_path, entry):
    script = (data.CLOUD_INIT / "guest/jobs/unless-idle.sh").read_text().replace("/run/agentvm-jobs", str(tmp_path))
    (tmp_path / "queued").mkdir()
    if entry:
        files.write(tmp_path / entry, "")
    said = process.run(["sh", "-c", script, "unless-idle", "echo", "started"]).stdout
    assert said == b"started\n" if entry else QueueReport.model_validate_json(said).jobs == {}


def test_a_runner_of_any_age_is_told_which_jobs_are_uncollected(tmp_path):
    script = (data.CLOUD_INIT / "guest/jobs/uncollected.sh").read_text().replace("/var/lib/agentvm-jobs", str(tmp_path))
    command = ["sh", "-c", script, "uncollected", "echo", "report"]
    assert QueueReport.model_validate_json(process.run(command).stdout).jobs == {}
    for job in "ab":
        (tmp_path / job).mkdir()
    assert process.run(command).stdout == b"report a b\n"


def test_a_report_survives_systemd_removing_the_running_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    runner = runpy.run_path(str(data.CLOUD_INIT / "guest/jobs/runner.py"))
    (running := tmp_path / "run/agentvm-jobs/running").mkdir(parents=True)

    def removing_it_first(read):
        def read_too_late(path):
            if str(path) == str(running):
                running.rmdir()
            return read(path)

        return read_too_late

    with monkeypatch.context() as patch:
        for name in ("scandir", "listdir"):
            patch.setattr(os, name, removing_it_first(getattr(os, name)))
        runner["Queue"](tmp_path, pwd.getpwuid(os.getuid())).report("abc123")
    assert not running.exists()
    assert json.loads(capsys.readouterr().out)["jobs"] == {"abc123": {"state": "unknown"}}
