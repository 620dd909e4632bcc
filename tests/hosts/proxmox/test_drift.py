"""Each part of the boundary, changed behind our back."""

import json

import pytest

from agentvm.checks.rules import Rules
from agentvm.policy import plan
from tests.support.pve.project import GUEST


def change_everything(lab):
    """Returns the words for each change."""
    firewall, config = lab.stored_firewall(), lab.pve.vm(GUEST).config
    firewall["options"].update(enable=0, policy_out="ACCEPT")
    firewall["rules"].insert(0, firewall["rules"].pop())
    firewall["rules"].append({"type": "out", "action": "ACCEPT", "enable": 1})
    firewall["ipset"]["public"].append({"cidr": "10.0.0.0/8"})
    config.update(net0=config["net0"].replace("vmbr0", "vmbr1"), net3="virtio=02:00:00:00:00:03,bridge=vmbr0")
    config.update(virtiofs0="work", hostpci0="mapping=gpu", usb1="mapping=key")
    lab.pve.firewall_config("cluster")["options"].update(enable=0)
    return [
        "the datacenter firewall is off",
        "unexpected `enable: 0`",
        "unexpected `policy_out: ACCEPT`",
        "misplaced `OUT REJECT # all else`",
        "unexpected `OUT ACCEPT`",
        "unexpected `10.0.0.0/8`",
        "net0 is not `virtio=02:A6:C0:00:02:D2,bridge=vmbr0",
        "net3 is not in the stack",
        "virtiofs0 (a shared folder) is not in the stack",
        "hostpci0 (a PCI device of the node) is not in the stack",
        "usb1 (a USB device of the node) is not in the stack",
    ]


def test_status_and_verify_name_every_change(lab, cli, agentvm, monkeypatch):
    monkeypatch.chdir(lab.root)
    lab.plant_guest()
    assert cli("status").status == 0
    named = change_everything(lab)
    result = cli("status")
    assert (result.status, [words for words in named if words not in result.out]) == (1, [])

    result = agentvm("verify", "--promise", "4", "--json", cwd=lab.root)
    (check,) = json.loads(result.stdout)["checks"]
    assert (result.returncode, check["result"]) == (1, "fail")
    assert [words for words in named if words not in check["detail"]] == []


ALONE = {
    "net0 has its firewall switched off": lambda vm: vm.config.update(
        net0=vm.config["net0"].replace("wall=1", "wall=0")
    ),
    "net0 is not `": lambda vm: vm.config.update(net0=vm.config["net0"].replace("tag=99", "tag=98")),
    "args (further arguments for QEMU)": lambda vm: vm.config.update(args="-virtfs local,path=/"),
    "virtiofs2 (a shared folder)": lambda vm: vm.pending.update(virtiofs2="work"),
}


@pytest.mark.parametrize("fault", ALONE)
def test_one_change_to_the_hardware_is_enough(lab, pve, cli, monkeypatch, fault):
    monkeypatch.chdir(lab.root)
    lab.network |= {"topology": "vlan", "vlan": 99}
    lab.plant_guest()
    ALONE[fault](pve.vm(GUEST))
    result = cli("status")
    assert (result.status, fault in result.out) == (1, True)


def test_rules_that_stand_in_for_an_observer_are_proved(lab, monkeypatch):
    """They are the declared ones, so that comparing them shows nothing."""

    monkeypatch.setattr(plan, "_DNS", (*plan._DNS, plan._outbound("10.0.0.0/8", "tcp", "22", "a mistake")))
    lab.plant_guest()
    deployment = lab.deployment()
    machine = deployment.machine("agent")
    assert deployment.faults(machine) == []
    (breach,) = Rules(deployment, machine, lambda: None).breaches()
    assert breach.endswith("this gets through: out 192.0.2.210 > 10.0.0.1 tcp/22")
