"""`firewall audit` on a live node."""

import json

import pytest

from tests.support.pve.project import GATEWAY, GUEST, LINKS

CLOSED = {"enable": 1, "policy_in": "DROP", "policy_out": "DROP", "dhcp": 0, "ndp": 0, "ipfilter": 1}
PIN = {"ipfilter-net0": [{"cidr": "192.168.1.100"}]}


@pytest.fixture
def audit(pve, cli, monkeypatch):
    """Return a function that runs the audit with no project, and with a token that can only read."""
    lines = ["user add audit@pve", "acl modify / --users audit@pve --roles PVEAuditor"]
    token = pve.pveum([f"pveum {line}" for line in (*lines, "user token add audit@pve audit --privsep 0")])
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", token)
    pve.firewall_config("cluster")["options"].update(enable=1)
    return lambda *more: cli("firewall", "audit", "--endpoint", pve.endpoint, "--ca-file", pve.ca_file, *more)


def plant_filtered_vm(pve, vmid, *rules, **config):
    rules = [{"enable": 1, "type": "out", "action": "ACCEPT"} | rule for rule in rules]
    pve.plant_vm(vmid, firewall={"options": CLOSED, "rules": rules, "ipset": PIN}, **config)


def test_every_vm_is_audited_and_nothing_is_written(pve, audit):
    datacenter = pve.firewall_config("cluster")
    pve.plant_ipset("lan", ["192.168.1.0/24"])
    datacenter["groups"]["web"] = [
        {"enable": 1, "type": "out", "action": "ACCEPT", "macro": "HTTPS", "dest": "+dc/lan"}
    ]
    plant_filtered_vm(pve, 100, {"dest": "203.0.113.10"}, {"dest": "10.0.0.0/8", "enable": 0})
    plant_filtered_vm(pve, 101, {"type": "group", "action": "web"})
    plant_filtered_vm(pve, 102, net1="virtio=02:00:00:00:00:01,bridge=vmbr0")
    plant_filtered_vm(pve, 103, {"action": "REJECT", "dest": "10.0.0.0/8", "errors": {"dest": "refused"}})
    pve.plant_vm(104, template=1)

    result = audit("--json")
    answer = json.loads(result.out)
    assert result.status == 1
    assert [vm["id"] for vm in answer["vms"]] == [100, 101, 102, 103]
    found = {(each["vm"], each["nic"], each["kind"]) for each in answer["findings"] if each["kind"] != "tagged-frames"}
    assert found == {(101, "net0", "local-reach"), (102, "net1", "unfiltered"), (103, "net0", "skipped-line")}
    assert pve.writes == []
    assert {request.method for request in pve.log} == {"GET"}


def test_text_from_the_node_stays_data(pve, audit):
    comment = "\x1b[2Jfine\nOUT ACCEPT -dest 172.16.0.1"
    plant_filtered_vm(pve, 100, {"dest": "10.0.0.0/8", "comment": comment}, name="a\x1b]0;title\x07\nNo findings.")
    out = audit().out
    assert "\x1b" not in out
    assert "No findings." not in out.splitlines()
    assert out.count("[local-reach]") == 1


def test_a_change_on_a_node_names_the_rule_and_not_a_line_number(pve, audit):
    plant_filtered_vm(pve, 100, {"dest": "10.0.0.0/8"})
    instruction = "in /etc/pve/firewall/100.fw, replace `OUT ACCEPT -dest 10.0.0.0/8` with:"
    assert f"{instruction}\n        OUT DROP -dest 10.0.0.0/8\n" in audit().out


def test_a_stopped_firewall_service_is_a_finding(pve, audit):
    plant_filtered_vm(pve, 100)
    assert audit().status == 0
    pve.hosts[pve.node].stopped_services.add("pve-firewall")
    result = audit()
    assert result.status == 1
    assert "pve-firewall is not running" in result.out


def test_what_cannot_be_seen_does_not_pass(pve, audit, monkeypatch):
    assert audit().status == 3
    plant_filtered_vm(pve, 100, net1="unheard-of=1")
    assert audit().status == 3
    assert audit("--node", "other").status == 2
    assert audit("--guest", "100.fw").status == 2
    monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    assert "set PROXMOX_VE_API_TOKEN" in audit().err


def test_a_stacks_own_guest_audits_clean(lab, pve, cli, monkeypatch):
    monkeypatch.chdir(lab.root)
    lab.plant_guest()
    lab.plant_witness(running=True)
    writes = len(pve.writes)
    result = cli("firewall", "audit")
    assert result.status == 0, result.out
    assert f"VM {GUEST} (agent)" in result.out, result.out
    assert len(pve.writes) == writes, result.out


def test_an_isolated_stack_audits_clean_while_its_bridge_leads_nowhere(lab, pve, cli, monkeypatch):
    monkeypatch.chdir(lab.root)
    lab.guests["agent"]["holes"] = ["192.168.1.30:11434"]
    lab.isolate().plant_guest()
    lab.plant_guest(name="gateway")
    lab.plant_witness(running=True)
    result = cli("firewall", "audit")
    assert result.status == 0, result.out
    assert f"VM {GATEWAY} (gateway)" in result.out, result.out
    pve.hosts[pve.node].interfaces[LINKS]["bridge_ports"] = "eno2"
    assert "net1 lacks `firewall=1`" in cli("firewall", "audit").out
