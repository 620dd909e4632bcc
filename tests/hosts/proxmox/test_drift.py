"""`status` and `verify` report each part of a guest's boundary that was changed by hand."""

import json

import pytest

from agentvm.checks.rules import Rules
from agentvm.policy import plan
from tests.hosts.proxmox.helpers import change_everything
from tests.support.pve.project import GUEST


def test_status_and_verify_name_every_change(lab, cli, agentvm, monkeypatch):
    monkeypatch.chdir(lab.root)
    lab.plant_guest()
    assert cli("status").status == 0
    named = change_everything(lab)
    result = cli("status")
    assert result.status == 1
    assert [words for words in named if words not in result.out] == []

    result = agentvm("verify", "--promise", "4", "--json", cwd=lab.root)
    (check,) = json.loads(result.stdout)["checks"]
    assert result.returncode == 1
    assert check["result"] == "fail"
    assert [words for words in named if words not in check["detail"]] == []


SINGLE_CHANGES = {
    "net0 has its firewall switched off": lambda vm: vm.config.update(
        net0=vm.config["net0"].replace("wall=1", "wall=0")
    ),
    "net0 is not `": lambda vm: vm.config.update(net0=vm.config["net0"].replace("tag=99", "tag=98")),
    "args (further arguments for QEMU)": lambda vm: vm.config.update(args="-virtfs local,path=/"),
    "virtiofs2 (a shared folder)": lambda vm: vm.pending.update(virtiofs2="work"),
}


@pytest.mark.parametrize("fault", SINGLE_CHANGES)
def test_one_change_to_the_hardware_is_enough(lab, pve, cli, monkeypatch, fault):
    monkeypatch.chdir(lab.root)
    lab.network |= {"topology": "vlan", "vlan": 99}
    lab.plant_guest()
    SINGLE_CHANGES[fault](pve.vm(GUEST))
    result = cli("status")
    assert result.status == 1
    assert fault in result.out


def test_rules_that_stand_in_for_an_observer_are_proved(lab, monkeypatch):
    """The stored rules match the declared ones, so only the proof can find the mistake."""

    monkeypatch.setattr(
        plan, "_DNS_RULES", (*plan._DNS_RULES, plan._accept_outbound("10.0.0.0/8", "tcp", "22", "a mistake"))
    )
    lab.plant_guest()
    deployment = lab.deployment()
    machine = deployment.machine("agent")
    assert deployment.faults(machine) == []
    (breach,) = Rules(deployment, machine, lambda: None).breaches()
    assert breach.endswith("this gets through: out 192.0.2.210 > 10.0.0.1 tcp/22")
