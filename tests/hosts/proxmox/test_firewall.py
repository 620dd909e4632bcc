import pytest

from agentvm.errors import FailedError
from agentvm.guest import boot
from tests.hosts.proxmox.helpers import edit_nic
from tests.support.pve.project import GUEST


def start(lab):
    deployment = lab.deployment()
    machine = deployment.machine("agent")
    boot.confirm_and_start(deployment.files, deployment.host, machine, deployment.firewall(machine))


def test_a_guest_starts_only_once_its_rules_are_in_force(lab, pve):
    vm = lab.plant_guest("unused")
    start(lab)
    assert [(event.event, event.settled) for event in pve.power_events] == [("start", True)]
    assert pve.ran_unfiltered == []
    assert "unused" not in vm.tags()


def test_a_set_that_no_rule_uses_is_no_difference(lab, pve):
    lab.plant_guest()
    lab.stored_firewall()["ipset"]["retired"] = [{"cidr": "10.0.0.0/8"}]
    start(lab)
    assert pve.vm(GUEST).status == "running"


BREAKS = {
    "datacenter firewall is off": lambda lab: lab.pve.firewall_config("cluster")["options"].update(enable=60),
    "pve-firewall is not running": lambda lab: lab.pve.hosts["pve1"].stopped_services.add("pve-firewall"),
    "net0 has its firewall switched off": lambda lab: edit_nic(lab, "firewall=1", "firewall=0"),
    "net0 is not": lambda lab: edit_nic(lab, "firewall=1", "firewall=1,trunks=5"),
    "net1 is not in the stack": lambda lab: lab.pve.vm(GUEST).pending.update(net1="virtio,bridge=vmbr0"),
    "missing `enable: 1`": lambda lab: lab.stored_firewall()["options"].pop("enable"),
    "missing `dhcp: 0`": lambda lab: lab.stored_firewall()["options"].pop("dhcp"),
    "unexpected `|OUT REJECT": lambda lab: lab.stored_firewall()["rules"][-1].update(enable=0),
    "-sport 53": lambda lab: lab.stored_firewall()["rules"][0].update(sport="53"),
    "unexpected `10.0.0.0/8`": lambda lab: lab.stored_firewall()["ipset"]["public"].append({"cidr": "10.0.0.0/8"}),
    "unexpected `!192.0.2.210`": lambda lab: lab.stored_firewall()["ipset"]["ipfilter-net0"][0].update(nomatch=1),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_any_difference_keeps_the_guest_off(lab, pve, fault):
    lab.plant_guest()
    BREAKS[fault](lab)
    with pytest.raises(FailedError) as refusal:
        start(lab)
    assert fault in refusal.value.cause
    assert pve.power_events == []


def test_a_nodes_public_networks_count_as_local(lab, pve):
    pve.plant_bridge("vmbr1", cidr="203.0.113.130/25")
    assert [str(network) for network in lab.deployment().host.site_ranges()] == ["203.0.113.128/25"]


def test_a_set_that_cannot_be_read_is_not_taken_for_a_missing_one(lab, pve):
    vm = lab.plant_guest()
    pve.inject("5xx", path="/ipset/ipfilter-net0$", times=10)
    with pytest.raises(FailedError, match="injected failure"):
        vm.firewall.text()
