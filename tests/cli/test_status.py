"""`status` shows what a guest has, whatever the stack file says by now."""

import json

import pytest

from tests.formats import samples
from tests.support.pve.project import GUEST


@pytest.fixture
def edited(lab, cli, monkeypatch):
    """Returns the status of a stack that was up, after an edit to its guests."""
    samples.restore_proxmox("proxmox-lan", lab, monkeypatch)
    monkeypatch.chdir(lab.root)

    def status(guests):
        lab.guests = guests
        lab.save()
        ended = cli("status", "--json")
        assert ended.out, ended.err
        return json.loads(ended.out)

    return status


def test_with_no_edit_nothing_waits(lab, edited):
    status = edited(lab.guests)
    assert status["guests"][0]["pending"] == []
    assert status["removed"] == []


def test_it_shows_what_the_guest_has_and_names_what_waits(lab, cli, edited):
    (guest,) = edited({"agent": lab.guests["agent"] | {"memory": "8GiB", "egress": "none", "sudo": True}})["guests"]
    assert (guest["memory"], guest["egress"]) == ("4GiB", "internet")
    assert guest["pending"] == [
        "memory is 4GiB on the node, and 8GiB in the stack",
        "egress is internet, and none in the stack",
        "sudo is false, and true in the stack",
    ]
    shown = cli("status").out
    assert shown.count("waits for `up`") == 3
    assert shown.count("8GiB") == 1


def test_a_guest_whose_id_was_edited_is_still_found(lab, edited):
    (guest,) = edited({"agent": lab.guests["agent"] | {"id": GUEST + 1}})["guests"]
    assert guest["state"] != "absent"
    assert guest["id"] == GUEST
    assert "`up` replaces it, and its disk is lost" in guest["pending"]


def test_a_guest_that_has_left_the_file_is_named(lab, cli, edited):
    assert edited({"other": lab.guests["agent"] | {"id": GUEST + 1}})["removed"] == ["agent"]
    assert "`up` deletes it" in cli("status").out
