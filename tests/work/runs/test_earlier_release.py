"""Runs that release 0.1.0 began, whose checkouts and conversations are in dev's own home."""

import json
import re
import tarfile
from pathlib import Path

import pytest

from agentvm import files
from agentvm.work.runs.record import Records
from tests.support.git_shell import commit, sh

STORED = json.loads((Path(__file__).parents[2] / "formats/version-1/record.json").read_text())
RUN, NAME = STORED["id"], STORED["checkout"]["name"]


@pytest.fixture
def job(desk):
    """Leave a run as that release did once it had queued it. Return the job's directory in the guest."""
    desk.cli_json("push", desk.app, "--name", NAME)
    queued = dict(list(STORED.items())[: list(STORED).index("outcome")])
    place = {"source": str(desk.app), "repository": str(desk.app), "commit": desk.git("rev-parse HEAD")}
    record = queued | {"checkout": STORED["checkout"] | place}
    files.write(Records(desk.lab.files).directory(RUN) / "record.json", json.dumps(record))
    (directory := desk.agent.root / "var/lib/agentvm-jobs" / RUN).mkdir(parents=True)
    return directory


def test_a_run_that_ended_is_collected_and_resumed(desk, job):
    checkout = desk.agent.home / "work" / NAME
    sh(checkout, commit("first"))
    slug = re.sub("[^A-Za-z0-9]", "-", str(checkout))
    files.write(desk.agent.home / ".claude/projects" / slug / f"{STORED['session']}.jsonl", "{}\n")
    files.write(desk.agent.home / ".claude/projects/-home-dev/the-users-own.jsonl", "{}\n")
    (job / "start").write_text('{"started": 1}')
    (job / "end").write_text('{"ended": 2, "cause": "exited", "step": "claude", "status": 0}')
    (job / "events").write_text('{"type":"system","subtype":"init"}\n{"type":"result","is_error":false}\n')
    assert desk.states() == ["done"]
    with tarfile.open(Records(desk.lab.files).directory(RUN) / "session.tar") as conversation:
        assert [Path(each.name).stem for each in conversation if each.isfile()] == [STORED["session"]]

    resumed = desk.resume(RUN, "commit second")
    assert f"--resume={STORED['session']}" in (desk.agent.home / ".cache/arguments").read_text()
    assert resumed["work"][0]["commit_count"] == 2
    assert not (checkout / "second").exists()
    assert desk.cli_json("salvage", "agent")["guests"][0]["saved"] == []


def test_a_job_that_was_still_queued_is_sent_again(desk, job):
    files.write(desk.agent.root / f"run/agentvm-jobs/queued/1.{RUN}", json.dumps({"id": RUN, "steps": []}))
    assert desk.reaches("done")
    assert desk.cli_json("runs", "show")["work"][0]["commits"][0]["subject"] == "Add first"
