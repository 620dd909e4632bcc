"""No command of ours or of Pulumi's deletes a guest that holds work, and none asks about one that holds nothing."""

import json

import pytest

from tests.faults.workstation import SETTINGS, UP
from tests.support import stacks
from tests.support.git_shell import commit, sh

pytestmark = pytest.mark.faults

SMALL = SETTINGS["guests"]["agent"]
DESTROY = ("destroy", "--yes", "--skip-preview", "--stack", "lab", "--non-interactive")
PULUMI_UP = ("up", *DESTROY[1:])
REFUSAL = ("agent: ~/work/app: 1 commit on main", "AGENTVM_DISCARD=agent", "agentvm salvage")


def declare(workstation, *guests):
    """Rewrite the stack file with these guests, keeping the salt that Pulumi has added."""
    salt = [line for line in workstation.files.file.read_text().splitlines() if line.startswith("encryptionsalt")]
    settings = SETTINGS | {"network": {"slots": 3}, "guests": dict.fromkeys(guests, SMALL)}
    workstation.files.file.write_text("\n".join([stacks.text(json.loads(json.dumps(settings))), *salt, ""]))


def resources(workstation):
    return sorted(each["urn"] for each in workstation.deployment.engine().state()["deployment"].get("resources", []))


def clear_firewall_logs(workstation):
    """Delete the logs so far, since they would be compared with the guests' new slots."""
    for log_entry in (workstation.root / "firewall_logs").iterdir():
        log_entry.unlink()


def test_pulumi_deletes_nothing_while_one_guest_holds_work(workstation, monkeypatch):
    (workstation.guest.root / "home-other").mkdir()
    declare(workstation, "agent", "other")
    workstation.run(*UP)
    workstation.run("push", workstation.app, "--guest", "agent")
    sh(workstation.guest.home / "work/app", commit("own"))
    before = resources(workstation), workstation.qemus()

    workstation.start(*DESTROY, program="pulumi").fails(*REFUSAL)
    assert resources(workstation) == before[0], "the empty guest is still guarded"
    assert workstation.qemus() == before[1]

    workstation.assert_filtered()
    declare(workstation, "renamed", "other")
    workstation.start(*PULUMI_UP, program="pulumi").fails(*REFUSAL)
    assert set(resources(workstation)) >= set(before[0])
    assert workstation.qemus() == before[1]
    assert "1 commit on main" in workstation.run("salvage", "agent").out, "it is known as it was made"
    workstation.start(*PULUMI_UP, program="pulumi").succeeds()
    assert workstation.qemus().keys() == {"gateway", "other", "renamed"}
    clear_firewall_logs(workstation)

    # `renamed` has the home directory that `agent` had, and nothing of it has been fetched under that name.
    workstation.power_cut()
    workstation.start(*DESTROY, program="pulumi").fails(
        "renamed: ~/work/app: 2 commits on main", "AGENTVM_DISCARD=renamed"
    )
    assert workstation.qemus() == {}, "they were started to be asked, and stopped again"
    workstation.assert_filtered()
    clear_firewall_logs(workstation)

    monkeypatch.setenv("AGENTVM_DISCARD", "renamed")
    destroy = workstation.start(*DESTROY, program="pulumi").succeeds()
    assert resources(workstation) == []
    assert [point for point in destroy.points if "qemu-system" in point] == [], (
        "`other` was stopped with a record of its being empty"
    )


def test_yes_discards_nothing(running):
    (notes := running.guest.home / "notes").write_text("mine")
    try:
        running.start("down", "-y").fails("agent: ~: the file notes", "AGENTVM_DISCARD=agent", "--force")
    finally:
        notes.unlink()


def test_the_only_copy_of_some_work_is_not_deleted_with_its_snapshot(running):
    (notes := running.guest.home / "notes").write_text("mine")
    running.run("snapshot", "keep")
    notes.unlink()  # As a rollback to `base` would.
    try:
        running.start("down").fails("agent: the snapshot keep")
    finally:
        running.start("snapshot", "--delete", "keep").wait()


def test_a_guest_that_leaves_the_stack_file_during_a_preview_is_asked(running):
    (notes := running.guest.home / "notes").write_text("mine")
    typed = running.files.file.read_text()
    try:
        command = running.held("start .*pulumi up", *UP)
        running.files.file.write_text(typed.replace("agent:", "renamed:"))
        command.release().fails("agent: ~: the file notes", "AGENTVM_DISCARD=agent")
    finally:
        running.files.file.write_text(typed)
        notes.unlink()
