"""A guest starts only on evidence that the node applies its rules. A guest that runs unfiltered is disconnected."""

import json
import subprocess

import pytest

from agentvm.errors import FailedError, UnreachableError
from agentvm.guest import evidence, firewall_changes
from agentvm.guest.ssh.connection import Ssh
from agentvm.hosts.proxmox.hardware import parse_properties
from agentvm.steps.step import DRIFT, Drift
from tests.hosts.proxmox.helpers import edit_nic, start_step
from tests.support.pve.firewall import BAD_RULE
from tests.support.pve.project import GATEWAY, GUEST

NEIGHBOUR = 100


@pytest.fixture(autouse=True)
def in_project(cli, lab, monkeypatch):
    monkeypatch.chdir(lab.root)


@pytest.fixture
def halt_firewall(pve, monkeypatch):
    """Return a function that gives another VM a rule which the API accepts and the kernel refuses."""

    def add_rule(**more):
        monkeypatch.setattr(evidence, "PATIENCE", 2 * pve.firewall_period)
        pve.plant_vm(NEIGHBOUR, firewall={"options": {"enable": 1}, "rules": [BAD_RULE | more]})

    return add_rule


def is_cut(pve):
    return parse_properties(pve.vm(GUEST).config["net0"]).get("link_down") == "1"


@pytest.mark.parametrize(
    ("rule", "missing"), [({}, "IPv4, IPv6, ARP"), ({"source": "fd00::1"}, "IPv6, ARP")], ids=["iptables", "ip6tables"]
)
@pytest.mark.parametrize("topology", ["lan", "isolated"])
def test_with_a_neighbours_bad_rule_nothing_starts(lab, pve, cli, halt_firewall, topology, rule, missing):
    halt_firewall(**rule)
    if topology == "isolated":
        lab.isolate().plant_guest(name="gateway")
    lab.plant_guest()
    refused = cli("start")
    assert refused.status == 1
    assert f"it lets through {missing} that a rule forbids" in refused.err
    assert refused.err.count("status update error") == 1
    assert "-p tcp -dport ntp` in the firewall of VM 100: write 123" in refused.err
    assert pve.power_events == []


def test_doctor_leads_to_the_bad_rule_too(lab, halt_firewall):
    lab.plant_guest()
    halt_firewall()
    deployment = lab.deployment()
    (finding,) = [each for each in deployment.host.diagnose(deployment.stack) if each.name == "firewall"]
    assert finding.result == "warning"
    assert "VM 100" in finding.fix


def test_a_guest_starts_once_the_bad_rule_is_gone(lab, pve, cli, halt_firewall, monkeypatch):
    patience = evidence.PATIENCE
    halt_firewall()
    lab.plant_guest()
    assert cli("start").status == 1
    monkeypatch.setattr(evidence, "PATIENCE", patience)
    pve.client().nodes(pve.node).qemu(NEIGHBOUR).firewall.rules(0).delete()
    assert cli("start").status == 0
    assert [(event.vmid, event.settled) for event in pve.power_events] == [(GUEST, True)]
    assert pve.ran_unfiltered == []


def test_an_old_marker_is_no_evidence(lab, pve, cli, halt_firewall):
    lab.plant_guest(running=True)
    pve.power_off(GUEST)
    halt_firewall()
    refused = cli("start")
    assert "a new rule has no effect on IPv4, IPv6, ARP" in refused.err
    assert pve.vm(GUEST).status == "stopped"


def test_with_no_log_and_no_suspect_it_still_refuses_and_says_where_to_look(lab, pve, cli, halt_firewall):
    halt_firewall()
    lab.plant_guest()
    pve.inject("5xx", method="GET", path=f"/syslog$|/{NEIGHBOUR}/firewall", status=403, times=2)
    refused = cli("start")
    assert refused.status == 1
    assert "Sys.Syslog" in refused.err
    assert "journalctl --unit pve-firewall" in refused.err


def test_a_witness_that_does_not_answer_is_no_evidence(lab, pve, cli, monkeypatch):
    def silent(ssh, timeout=None):
        raise UnreachableError(f"{ssh.alias} does not answer", "look")

    lab.plant_guest()
    monkeypatch.setattr(Ssh, "wait", silent)
    assert cli("start").status == 3
    assert pve.power_events == []

    pve.firewall_cycle()
    lab.deployment().host.vm(lab.machine()).start()
    shown = cli("status", "--json")
    assert shown.status == 3
    assert json.loads(shown.out)["guests"][0]["firewall"] == "unknown"


def test_status_asks_for_the_same_evidence_and_cuts_nothing(lab, pve, cli, halt_firewall):
    lab.plant_guest(running=True)
    assert cli("status").status == 0
    halt_firewall()
    pve.flush_firewall()
    shown = cli("status", "--json")
    assert shown.status == 1
    assert "the node is not applying its firewall" in json.loads(shown.out)["guests"][0]["drift"][0]
    assert not is_cut(pve)


def test_status_of_stopped_guests_starts_no_witness(lab, pve, cli):
    lab.plant_guest()
    writes = len(pve.writes)
    assert cli("status").status == 0
    assert len(pve.writes) == writes


def test_a_guest_that_older_rules_still_filter_keeps_its_link(lab, pve, cli, halt_firewall):
    lab.plant_guest(running=True)
    halt_firewall()
    assert cli("start").status == 1
    assert not is_cut(pve)


def test_a_guest_whose_rules_were_flushed_is_cut(lab, pve, cli, halt_firewall):
    lab.plant_guest(running=True)
    halt_firewall()
    pve.flush_firewall()
    assert "agent was running unfiltered: the node is not applying" in cli("snapshot").err
    assert is_cut(pve)


UNFILTERED = {
    "the datacenter firewall is off": lambda lab: lab.pve.firewall_config("cluster")["options"].update(enable=0),
    "pve-firewall is not running": lambda lab: lab.pve.hosts["pve1"].stopped_services.add("pve-firewall"),
    "net0 has its firewall switched off": lambda lab: edit_nic(lab, "firewall=1", "firewall=0"),
    "net1 is not in the stack": lambda lab: lab.pve.vm(GUEST).config.update(
        net1="virtio=02:00:00:00:00:01,bridge=vmbr0"
    ),
    "its firewall is switched off": lambda lab: lab.stored_firewall()["options"].pop("enable"),
    "output policy is ACCEPT": lambda lab: lab.stored_firewall()["options"].pop("policy_out"),
    "started by hand": lambda lab: (vm := lab.deployment().host.node.vm(GUEST)).retag({*vm.tags(), "unused"}),
}


@pytest.mark.parametrize("why", UNFILTERED)
def test_a_changing_command_cuts_an_unfiltered_guest(lab, pve, cli, why):
    lab.plant_guest(running=True)
    disk = pve.vm(GUEST).config["scsi0"]
    UNFILTERED[why](lab)
    refused = cli("start")
    assert refused.status == 1
    assert why in refused.err.partition("Its link is now cut")[0]
    assert all(
        parse_properties(value)["link_down"] == "1" for key, value in pve.vm(GUEST).config.items() if "net" in key
    )
    assert pve.vm(GUEST).status == "running"
    assert pve.vm(GUEST).config["scsi0"] == disk


def test_push_cuts_it_too_and_sends_nothing(lab, pve, cli, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "app"], check=True)
    lab.plant_guest(running=True)
    UNFILTERED["the datacenter firewall is off"](lab)
    refused = cli("push", tmp_path / "app")
    assert refused.status == 1
    assert "agent's link is cut" in refused.err
    assert is_cut(pve)


def test_up_restarts_a_guest_that_was_cut_with_its_link_back(lab, pve):
    lab.plant_guest(running=True)
    lab.deployment().host.vm(lab.machine()).cut_link()
    assert start_step(lab).inspect({}) == Drift("its link is cut")
    start_step(lab).apply({"firewall": start_step(lab).firewall})
    assert [event.event for event in pve.power_events] == ["start", "stop", "start"]
    assert not is_cut(pve)


def test_up_gathers_missing_evidence_and_restarts_nothing(lab, pve):
    lab.plant_guest(running=True)
    assert start_step(lab).inspect({}) is None
    pve.power_off(lab.witness.id)
    writes = len(pve.writes)
    assert start_step(lab).inspect({}) == Drift(firewall_changes.UNCONFIRMED)
    assert len(pve.writes) == writes, "a refresh changes nothing"
    start_step(lab).apply({"firewall": start_step(lab).firewall, DRIFT: firewall_changes.UNCONFIRMED})
    assert [event.event for event in pve.power_events] == ["start"]
    assert start_step(lab).inspect({}) is None


def test_up_stops_no_guest_when_no_witness_can_be_made(lab, pve):
    lab.plant_guest(running=True)
    lab.deployment().host.witness.remove()
    with pytest.raises(FailedError, match="no template"):
        start_step(lab).apply({"firewall": start_step(lab).firewall, DRIFT: firewall_changes.UNCONFIRMED})
    assert pve.vm(GUEST).status == "running"


def test_the_witness_stops_with_the_last_guest(lab, pve, cli):
    lab.isolate().plant_guest(name="gateway", running=True)
    lab.plant_guest(running=True)
    assert cli("stop", "--force").status == 0
    assert {pve.vm(vmid).status for vmid in (GUEST, GATEWAY, lab.witness.id)} == {"stopped"}
