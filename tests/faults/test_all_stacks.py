"""Two local stacks that share their settings, with real Pulumi and real processes."""

import json

import pytest

from tests.faults.workstation import SETTINGS, UP
from tests.support import stacks

pytestmark = pytest.mark.faults

MEMBER = "config:\n  agentvm:shared: both\n"


def test_two_stacks_come_up_together_and_one_takes_the_jobs_of_the_other(workstation):
    workstation.files.file.with_name("both.shared.yaml").write_text(stacks.text(SETTINGS))
    workstation.files.file.write_text(MEMBER)
    second = workstation.add_stack("two", MEMBER)
    workstation.add_stack("example", stacks.text(SETTINGS))
    (jobs := workstation.root / "jobs.yaml").write_text("- commit a\n- commit b\n")

    assert "Up: lab, two." in workstation.run(*UP, "--all-stacks", "--yes").out

    status = json.loads(workstation.run("status", "--all-stacks", "--json").out)
    # The machines are as Pulumi's program made them, so it read the shared file too.
    assert [
        (each["stack"], guest["state"], guest["memory"], guest["pending"])
        for each in status["stacks"]
        for guest in each["guests"]
    ] == [
        ("lab", "running", "512MiB", []),
        ("two", "running", "512MiB", []),
    ]
    (second.root / "no-sshd-agent").touch()

    dealt = workstation.run("run", "--all-stacks", "--each", jobs, "--repo", workstation.app, "--json")

    report = json.loads(dealt.out)
    assert "Dealing to two: job 2." in dealt.output
    assert [(run["stack"], run["outcome"]) for run in report["runs"]] == [("lab", "done")] * 2
    assert [each["stack"] for each in report["failed"]] == ["two"]
    assert workstation.fetched() == {"a", "b"}
