"""A run's outcome is accurate, and a run that is reported as queued or collected has been written to disk."""

import json
import os
import shutil
import subprocess

import pytest

from agentvm.hosts.local.netns import unshare
from agentvm.waiting import eventually
from agentvm.work.runs.queue import Queue
from tests.support.git_shell import sh


def test_a_resumed_run_that_changes_nothing_is_not_done(desk):
    desk.run("commit two; echo more > draft")
    idle = desk.resume("last", "true", status=1)
    assert idle["outcome"] == "no-changes"
    assert idle["work"] == []
    assert desk.resume("last", "rm draft")["outcome"] == "done"


def test_a_follow_up_that_was_stopped_before_it_began_is_not_dropped(desk):
    first = desk.run("commit two")
    desk.run("wait_for_go", "-d")
    stopped = desk.resume(first["id"], "commit three", "-d")
    desk.cli_json("runs", "stop", stopped["id"])
    (desk.agent.home / "go").touch()
    again = desk.resume(stopped["id"])
    assert again["prompt"] == "commit three"
    assert again["work"][0]["commits"][0]["subject"] == "Add three"


def test_what_the_set_up_commits_stages_or_stashes_is_not_the_agents_work(desk):
    setup = """
        touch a; git add a; git commit -qm Generated; touch b; git stash -qu
        git worktree add -q --detach ../side; touch ../side/c
        echo staged > d; git add d; echo edited > d
    """
    desk.declare(repos={"app": {"source": str(desk.app), "setup": setup}})
    idle = desk.run("true", status=1)
    assert idle["outcome"] == "no-changes"
    assert idle["work"] == []
    assert desk.resume("last", "commit two")["outcome"] == "done"


def test_the_result_is_kept_after_a_long_event_across_the_end_of_the_transcripts_room(desk):
    script = """
        event() { printf '{"type":"user","text":"'; head -c "$1" /dev/zero | tr '\\0' x; echo '"}'; }
        for _ in {1..15}; do event 3M; done; event 5M; event 3M; commit two
    """
    record = desk.run(script)
    assert record["outcome"] == "done"
    assert record["answer"] == "finished"
    assert "The transcript is cut short: it was too long to keep." in record["notes"]


@pytest.fixture
def small_disk(desk):
    """The guest's directory of results is a tmpfs in a mount namespace of its own."""
    (place := desk.root / "tmpfs").mkdir()
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && echo && read -r _'
    command = [*unshare("--mount"), "sh", "-c", script, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        (desk.agent.root / "var/lib").mkdir(parents=True)
        (var := desk.agent.root / "var/lib/agentvm-jobs").symlink_to(f"/proc/{holder.pid}/root{place}")
        yield var


def test_a_full_disk_in_the_guest_is_named_and_the_jobs_behind_it_can_be_resumed(desk, small_disk):
    filler = (
        f"wait_for_go; commit two; cat /dev/zero > {small_disk}/.ballast; head -c 9000 /dev/zero | tr '\\0' x; echo"
    )
    ids = [desk.run(prompt, "-d")["id"] for prompt in (filler, "commit three")]
    (desk.agent.home / "go").touch()
    first, second = desk.cli_json("runs", "attach", *ids, status=1)["runs"]
    assert first["outcome"] == "done"
    assert second["outcome"] == "failed"
    assert "the guest's disk is full" in first["detail"]
    assert "it was not started; the guest's disk is full" in second["detail"]
    (small_disk / ".ballast").unlink()
    assert desk.resume(second["id"])["work"][0]["commits"][0]["subject"] == "Add three"


def test_a_transcript_that_this_disk_has_no_room_for_stays_in_the_guest(desk, monkeypatch):
    talk = """for _ in {1..97}; do printf '{"text":"%010000d"}\\n' 0; done; commit two"""
    run = desk.run(talk, "-d")["id"]
    assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(desk.root)._replace(free=1 << 20)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        for command in (["runs"], ["runs", "attach"]):
            refused = desk.cli(*command)
            assert refused.status
            assert f"1024 KiB that are free on the disk of {desk.lab.files.private('runs', run)}" in refused.err
    assert desk.states() == ["done"]
    assert desk.lab.files.private("runs", run, "transcript.jsonl").stat().st_size > 970_000


def test_the_checkout_is_on_the_guests_disk_once_the_run_is_called_queued(desk):
    desk.run("wait_for_go", "-d")
    record = desk.run("commit two", "-d")
    assert record["checkout"]["name"] in (desk.agent.root / "synced").read_text().split()


def test_the_record_is_on_this_disk_before_the_guest_forgets_the_run(desk, monkeypatch):
    run, synced, fsync = desk.run("commit two", "-d")["id"], set(), os.fsync
    assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)
    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), fsync(descriptor)))
    desk.agent.lies["forget"] = "exit 1"
    desk.cli("runs")
    directory = desk.lab.files.private("runs", run)
    assert [path for path in (directory, *directory.iterdir()) if path.stat().st_ino not in synced] == []

    desk.agent.lies.clear()
    following = desk.run("wait_for_go", "-d")["id"]
    assert Queue(desk.agent).uncollected() == [following]


@pytest.mark.parametrize("older", [False, True])
def test_a_live_run_is_not_lost_by_an_edit_of_its_guests_id_and_address(desk, older):
    run = desk.run("wait_for_go; commit two", "-d")["id"]
    if older:  # An older release's record does not say where the run was queued.
        path = desk.lab.files.private("runs", run, "record.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"machine": None}))
    before = desk.lab.files.file.read_text()
    desk.declare(guests={"agent": {"id": 250, "address": "192.0.2.250"}})
    desk.agent.answers = False
    assert desk.cli_json("runs", status=3)["runs"][0]["state"] == "unknown"
    desk.lab.files.file.write_text(before)
    desk.agent.answers = True
    (desk.agent.home / "go").touch()
    assert desk.cli_json("runs", "attach")["runs"][0]["outcome"] == "done"


def test_a_directory_whose_name_is_not_utf_8_can_be_pushed_and_run_on(desk, monkeypatch):
    desk.app = desk.app.rename(desk.root / os.fsdecode(b"caf\xe9"))
    monkeypatch.setenv("AGENTVM_PROJECT", str(desk.lab.root))
    monkeypatch.chdir(desk.app)
    assert desk.cli_json("push")["name"] == "caf"
    (record,) = desk.cli_json("run", "--repo", ".", "commit two")["runs"]
    assert sh(desk.app, f"git show {record['work'][0]['ref']}:two") == "two"
    assert desk.cli_json("runs", "show")["outcome"] == "done"


def test_ignored_output_is_work_that_was_not_fetched_and_its_checkout_stays(desk, monkeypatch):
    monkeypatch.setattr("agentvm.work.runs.workspace.KEPT_CHECKOUTS", 1)
    sh(desk.app, "printf 'out/\\n__pycache__/\\n' > .gitignore; git add .; git commit -qm Ignore")
    desk.declare(repos={"app": {"source": str(desk.app), "setup": "mkdir out; touch out/built"}})
    assert desk.run("mkdir __pycache__; touch __pycache__/a.pyc", status=1)["outcome"] == "no-changes"
    record = desk.resume("last", "echo findings > out/report.md", status=1)
    assert record["outcome"] == "not-fetched"
    assert "the file out/report.md" in record["detail"]
    assert "agentvm salvage --stack lab agent" in record["notes"][-1]
    desk.run("commit two")
    desk.run("commit two", "-d")
    assert (desk.agent.checkout(record) / "out/report.md").exists()
