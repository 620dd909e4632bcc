"""What the workstation asks of the gateway. tests/gateway has what the gateway then does."""

import pytest

from agentvm.guest import clock, grants
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Gateway
from agentvm.hosts import Power
from agentvm.hosts.local.vm import LocalVm
from tests.support import stacks
from tests.support.stacks import refusal


@pytest.mark.parametrize(
    ("keys", "entries", "is_needed"),
    [
        ({"allow": "npm .example.org"}, ["npm", "registry.npmjs.org", "a.example.org", "*.b.example.org"], False),
        ({"allow": "npm"}, ["npm", "pypi"], True),
        ({"allow": "pypi.org"}, ["pypi"], True),
        ({"allow": "*.example.org"}, [".example.org"], True),
        ({"allow": "a.example.org"}, ["*.example.org"], True),
        ({"api_key": True}, ["default"], False),
        ({"egress": "internet"}, ["github"], False),
        ({"egress": "none"}, [], False),
    ],
)
def test_grant_is_needed_for_what_the_guest_lacks(keys, entries, is_needed):
    assert grants.needs_grant(stacks.isolated({"guests.agent": {"id": 210} | keys}), "agent", entries) is is_needed


def test_guest_that_reaches_the_internet_needs_no_gateway():
    assert not grants.needs_grant(stacks.lan(), "agent", ["npm"])


@pytest.mark.parametrize(
    ("stack", "guest", "entry", "cause"),
    [
        (stacks.isolated({"guests.agent.egress": "none"}), "agent", "npm", "which has `egress: none`"),
        (stacks.lan({"guests.agent.egress": "none"}), "agent", "npm", "`lan` has no gateway"),
        (stacks.isolated(), "nobody", "npm", "there is no guest"),
        (stacks.isolated(), "agent", "*", "would allow every name"),
    ],
)
def test_what_cannot_be_opened_is_refused(stack, guest, entry, cause):
    assert cause in refusal(grants.needs_grant, stack, guest, [entry])


@pytest.fixture
def sent(tmp_path, monkeypatch):
    stacks.project(tmp_path, lab=stacks.text({"host": {"uplink": False}, "guests": {"agent": {"api_key": True}}}))
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Deployment, "ssh", lambda *_: None)
    monkeypatch.setattr(clock, "correct", lambda _: commands.append("clock"))
    monkeypatch.setattr(Gateway, "_run_gatewayctl", lambda _, *arguments: commands.append(arguments))
    return commands


def test_default_does_not_open_anthropic_to_a_guest_with_the_api_key(sent):
    grants.grant(Deployment.open(), "agent", "setup-3fa9c1", ["default"], 60)
    first, (*command, contents) = sent
    assert first == "clock"
    assert command == ["grant", "agent", "setup-3fa9c1", "60"]
    assert "registry.npmjs.org" in contents
    assert "anthropic" not in contents


@pytest.mark.parametrize(("label", "entry", "seconds"), [("a b", "npm", 1), ("a", "npm", 0), ("a", "192.0.2.1", 1)])
def test_bad_grant_is_not_sent(sent, label, entry, seconds):
    refusal(grants.grant, Deployment.open(), "agent", label, [entry], seconds)
    assert sent == []


@pytest.mark.parametrize(("power", "commands"), [(Power.RUNNING, [("revoke", "agent", "run-1")]), (Power.STOPPED, [])])
def test_only_a_gateway_that_is_off_is_not_asked_to_revoke(sent, monkeypatch, power, commands):
    monkeypatch.setattr(LocalVm, "power", lambda _: power)
    grants.revoke(Deployment.open(), "agent", "run-1")
    assert sent == commands
