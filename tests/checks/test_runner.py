"""`verify` says whether a check was observed or only proved, and lists what it left out."""

import json
import os
from types import SimpleNamespace

import pytest

from agentvm.guest import status
from agentvm.hosts.proxmox import probe_targets
from tests.support.pve.firewall import BAD_RULE


@pytest.fixture
def verify(cli, lab, monkeypatch):
    monkeypatch.chdir(lab.root)
    monkeypatch.setattr(probe_targets, "_port_answers", lambda *_: False)  # The stack's addresses lead nowhere.
    lab.plant_guest(running=True)

    def run(words):
        lab.save()
        finished = cli("verify", "--only", words, "--json")
        return finished.status, json.loads(finished.out)

    return run


def outcome(verify, words="forge its mac"):
    exit_status, found = verify(words)
    (check,) = found["checks"]
    return SimpleNamespace(exit_status=exit_status, **check)


def test_what_no_packet_tried_is_proved(verify, cli):
    check = outcome(verify)
    assert check.exit_status == 0
    assert check.result == "pass"
    assert check.evidence == "proved"
    assert check.detail == "nothing was sent, as this host has no such target or no observer"
    assert "pass  proved  agent  cannot forge its mac" in cli("verify", "--only", "forge its mac").out


def test_the_firewall_itself_is_observed_by_the_witness(verify):
    check = outcome(verify, "firewall is the declared")
    assert check.exit_status == 0
    assert check.result == "pass"
    assert check.evidence == "observed"
    assert check.detail == ""


def test_the_users_pytest_settings_have_no_effect(verify, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--no-such-option")
    monkeypatch.setenv("PYTEST_PLUGINS", "no_such_plugin")
    monkeypatch.setenv("AGENTVM_GUEST", "no-such-guest")
    assert outcome(verify).result == "pass"
    assert os.environ["PYTEST_PLUGINS"] == "no_such_plugin"


def test_with_ebtables_off_the_rules_prove_nothing(verify, pve):
    pve.firewall_config("cluster")["options"]["ebtables"] = 0
    check = outcome(verify)
    assert check.exit_status == 1
    assert check.result == "fail"
    assert "ebtables" in check.detail


def test_rules_that_are_not_applied_prove_nothing(verify, pve, monkeypatch):
    monkeypatch.setattr("agentvm.guest.evidence.PATIENCE", 0.5)
    pve.plant_vm(100, firewall={"options": {"enable": 1}, "rules": [BAD_RULE]})
    check = outcome(verify)
    assert check.exit_status == 1
    assert check.result == "fail"
    assert "the node is not applying its firewall" in check.detail


@pytest.mark.parametrize("words", ["forge its mac", "firewall is the declared"])
def test_a_back_end_that_is_not_modelled_is_unknown(verify, pve, words):
    pve.firewall_config("host", pve.node)["options"]["nftables"] = 1
    check = outcome(verify, words)
    assert check.exit_status == 3
    assert check.result == "unknown"
    assert check.evidence is None
    assert "nftables" in check.detail


def test_tagged_frames_are_left_out_and_sudo_is_an_exception(verify, lab, cli):
    lab.guests["agent"]["sudo"] = True
    _, found = verify("la")  # This selects the checks with "vlan" or "declared" in their names.
    reasons = {each["name"]: each["reason"] for each in found["left_out"]}
    assert reasons["cannot hide behind a vlan tag"].startswith("not promised under `lan`")
    assert reasons["gateway has the declared lists"] == "it is for a guest behind a gateway"
    left_out = verify("guardrails")[1]["left_out"]
    assert [each["reason"] for each in left_out if "hostile" in each["name"]] == ["it needs --full"]
    assert ["VLAN-tagged" in each["exception"] for each in found["exceptions"]] == [True]
    assert "VLAN-tagged" in cli("status").out


@pytest.mark.parametrize(
    ("version", "outdated", "results"), [("2.1.358", False, ["pass"]), ("2.1.1", False, ["fail"]), ("2.1.1", True, [])]
)
def test_pinned_compares_the_version(verify, lab, monkeypatch, version, outdated, results):
    lab.template["claude"] = "2.1.358"
    answers = f'*"claude --version"*) echo "{version} (Claude Code)"; exit ;;\n*"test -w"*) exit 1 ;;\n'
    ssh = lab.root / "bin" / "ssh"
    ssh.write_text(ssh.read_text().replace('case "$*" in\n', f'case "$*" in\n{answers}'))
    monkeypatch.setattr(status, "is_outdated", lambda *_: outdated)
    _, found = verify("is ")
    assert [check["result"] for check in found["checks"] if "pinned" in check["name"]] == results
    assert any(version in each["reason"] for each in found["left_out"]) == outdated


def test_the_lanes_together_hold_every_check_once(verify):
    def names(words):
        found = verify(words)[1]
        return sorted(each["name"] for each in (*found["checks"], *found["left_out"]))

    in_lanes, in_one = names(""), names(" ")  # Every name has a space, and a selection is run in one pytest.
    assert in_lanes == in_one
    assert len(set(in_lanes)) == len(in_lanes) > 40
