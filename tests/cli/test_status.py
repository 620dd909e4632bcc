"""`status` shows a guest as it exists, even after the stack file has been edited."""

import json
import re
from dataclasses import replace

import pytest

from agentvm.guest import status as status_module
from agentvm.guest.configure import Settings
from tests.formats import samples
from tests.support.pve.project import GUEST


@pytest.fixture
def status_after_edit(lab, cli, monkeypatch):
    """Return a function that replaces the guests of a stack that is up, and returns the JSON of `status`."""
    samples.restore_proxmox("proxmox-lan", lab, monkeypatch)
    monkeypatch.chdir(lab.root)

    def status(guests):
        lab.guests = guests
        lab.save()
        ended = cli("status", "--json")
        assert ended.out, ended.err
        return json.loads(ended.out)

    return status


def test_with_no_edit_nothing_waits(lab, status_after_edit):
    status = status_after_edit(lab.guests)
    assert status["guests"][0]["pending"] == []
    assert status["removed"] == []


def test_it_shows_what_the_guest_has_and_names_what_waits(lab, cli, status_after_edit):
    (guest,) = status_after_edit({"agent": lab.guests["agent"] | {"memory": "8GiB", "egress": "none", "sudo": True}})[
        "guests"
    ]
    assert guest["memory"] == "4GiB"
    assert guest["egress"] == "internet"
    assert guest["pending"] == [
        "memory is 4GiB on the node, and 8GiB in the stack",
        "egress is internet, and none in the stack",
        "sudo is false, and true in the stack",
    ]
    shown = cli("status").out
    assert shown.count("waits for `up`") == 3
    assert shown.count("8GiB") == 1


def test_a_guest_whose_id_was_edited_is_still_found(lab, status_after_edit):
    (guest,) = status_after_edit({"agent": lab.guests["agent"] | {"id": GUEST + 1}})["guests"]
    assert guest["state"] != "absent"
    assert guest["id"] == GUEST
    assert "`up` replaces it, and its disk is lost" in guest["pending"]


def test_a_guest_that_has_left_the_file_is_named(lab, cli, status_after_edit):
    assert status_after_edit({"other": lab.guests["agent"] | {"id": GUEST + 1}})["removed"] == ["agent"]
    assert "`up` deletes it" in cli("status").out


def test_extensions_show_as_the_guest_has_them(lab, cli, status_after_edit, monkeypatch):
    keys = {"extensions": True, "mcp": {"browser": {"command": "a"}}}
    (guest,) = status_after_edit({"agent": lab.guests["agent"] | keys})["guests"]
    assert guest["extensions"] is False
    assert guest["mcp"] == []
    assert guest["pending"] == ["extensions is false, and true in the stack", "`mcp` has changed in the stack"]

    applied = status_module._read_applied(lab.files)
    applied["agent"] = replace(applied["agent"], settings=Settings.for_guest(lab.files.load(), "agent"))
    monkeypatch.setattr(status_module, "_read_applied", lambda _: applied)
    shown = cli("status").out
    assert "the guard neither checks nor logs" in shown
    assert "browser" in shown


@pytest.mark.parametrize(
    ("keys", "is_isolated"), [({}, True), ({"sudo": True}, False), ({"sudo": True, "clean": True}, True)]
)
def test_sudo_voids_the_isolation_of_jobs_unless_the_guest_is_clean(lab, cli, status_after_edit, keys, is_isolated):
    (guest,) = status_after_edit({"agent": lab.guests["agent"] | keys})["guests"]
    assert guest["jobs_isolated"] is is_isolated
    assert ("not isolated from each other or from `dev`" in cli("status").out) is not is_isolated


def test_clean_and_reserved_show_and_wait_for_nothing(lab, cli, status_after_edit):
    (guest,) = status_after_edit({"agent": lab.guests["agent"] | {"clean": True, "reserved": True}})["guests"]
    assert guest["clean"] is True
    assert guest["reserved"] is True
    assert guest["pending"] == []
    shown = cli("status").out
    assert "before every job" in shown
    assert "only the jobs that name it" in shown


def test_it_names_the_providers_whose_keys_a_guest_has(lab, cli, monkeypatch):
    samples.restore_proxmox("proxmox-isolated", lab, monkeypatch)
    monkeypatch.chdir(lab.root)
    lab.guests["agent"]["api_key"] = ["anthropic", "openai"]
    lab.save()
    guest = json.loads(cli("status", "--json").out)["guests"][0]
    assert guest["api_keys"] == ["anthropic"]
    assert "`api_key` has changed in the stack" in guest["pending"]
    assert re.search(r"agent +API key +anthropic: 0 requests", cli("status").out)
