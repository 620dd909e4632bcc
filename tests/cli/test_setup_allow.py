"""`setup_allow` shows wherever reach does, for each guest that its repository may be sent to."""

import json

import pytest

from agentvm.guest import status
from agentvm.guest.deployment import Deployment
from agentvm.policy.access import StackVersion
from agentvm.policy.diff import changes
from agentvm.spec import names
from tests.support import stacks

STACK = {
    "host": {"uplink": False},
    "guests": {
        "day": {"allow": ["npm"]},
        "night": {"allow": []},
        "open": {"egress": "internet"},
        "shut": {"egress": "none"},
    },
    "repos": {
        "app": {"source": ".", "setup": "npm ci", "setup_allow": ["npm", "example.org"]},
        "lib": {"source": ".", "setup": "make", "setup_allow": ["lib.example"], "guest": "night"},
    },
}


@pytest.fixture(autouse=True)
def _project(cli, tmp_path):
    stacks.project(tmp_path, lab=stacks.text(STACK))


@pytest.mark.parametrize(
    ("question", "verdict", "repository"),
    [
        ("night example.org", "REJECT", "app"),
        ("night lib.example", "REJECT", "lib"),
        ("night GET https://registry.npmjs.org/a", "REJECT", "app"),
        ("night PUT https://registry.npmjs.org/a", "REJECT", ""),
        ("day lib.example", "REJECT", ""),
        ("day registry.npmjs.org", "ACCEPT", ""),
        ("shut example.org", "REJECT", ""),
    ],
)
def test_explain_names_the_set_up_that_is_exempt(cli, question, verdict, repository):
    answer = json.loads(cli("firewall", "explain", *question.split(), "--json").out)
    assert answer["verdict"] == verdict
    assert answer["reason"].partition("opens it during the set-up of ")[2].removesuffix(" alone") == repository


def test_outlets_of_a_set_up_are_marked(cli):
    found = json.loads(cli("firewall", "outlets", "--json").out)["outlets"]
    assert [
        (each["guest"], each["to"], each["setup"]) for each in found if each["guest"] != "open" or each["setup"]
    ] == [
        ("day", "example.org", "app"),
        ("night", "example.org", "app"),
        ("night", "lib.example", "lib"),
    ]
    assert "during the set-up of lib alone: it is under `setup_allow`" in cli("firewall", "outlets", "night").out


def differences(edits):
    old, new = (StackVersion(stacks.read(stacks.text(STACK, each)), (), names.presets()) for each in ({}, edits))
    return [change.text for change in changes(old.facts(), new.facts())]


def test_diff_shows_what_a_set_up_gains_and_loses():
    assert differences({}) == []
    assert differences({"repos.lib.setup_allow": ["ghcr.io"]}) == [
        "night can now reach ghcr.io, during the set-up of lib alone",
        "night can no longer reach lib.example, during the set-up of lib alone",
        "night can no longer send data out by lib.example, during the set-up of lib alone",
    ]


def test_diff_shows_a_repository_that_may_go_to_more_guests():
    assert differences({"repos.lib.guest": stacks.ABSENT}) == [
        "day can now reach lib.example, during the set-up of lib alone",
        "day can now send data out by lib.example, during the set-up of lib alone",
    ]


def test_status_has_what_the_guests_own_list_lacks():
    assert {guest: status.exceptions(Deployment.open(), guest, None) for guest in STACK["guests"]} == {
        "day": ["example.org, during the set-up of app alone"],
        "night": ["npm, example.org, during the set-up of app alone", "lib.example, during the set-up of lib alone"],
        "open": [],
        "shut": [],
    }
