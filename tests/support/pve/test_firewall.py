import math
import time

import pytest

from tests.support.pve.testing import close


@pytest.fixture
def closed(pve, vm):
    pve.firewall_period = 60
    close(pve, vm)
    return vm


def test_a_start_within_the_cycle_is_unfiltered(pve, closed):
    closed.status.start.post()
    (exposure,) = pve.ran_unfiltered
    assert exposure.vmid == 100
    assert exposure.reason == "no firewall cycle has passed"
    closed.status.stop.post()
    assert exposure.end < time.monotonic()


def test_a_start_after_the_period_is_filtered(pve, vm):
    close(pve, vm)
    time.sleep(pve.firewall_period)
    vm.status.start.post()
    assert pve.ran_unfiltered == []
    assert pve.power_events[0].settled


@pytest.mark.parametrize(
    ("loosen", "reason"),
    [
        (lambda api, vm: api.cluster.firewall.options.put(enable=0), "the datacenter firewall is off"),
        (lambda api, vm: vm.firewall.options.put(enable=0), "the guest firewall is off"),
        (lambda api, vm: vm.firewall.options.put(delete="policy_out"), "policy_out is ACCEPT"),
        (lambda api, vm: vm.config.put(net1="virtio,bridge=vmbr0"), "net1 lacks firewall=1"),
    ],
)
def test_every_switch_counts(pve, closed, loosen, reason):
    pve.firewall_cycle()
    closed.status.start.post()
    assert pve.ran_unfiltered == []
    loosen(pve.client(), closed)
    assert [(exposure.reason, exposure.end) for exposure in pve.ran_unfiltered] == [(reason, math.inf)]


def test_new_rules_are_stored_before_they_are_in_force(pve, closed):
    pve.firewall_cycle()
    closed.firewall.rules.post(type="out", action="DROP", enable=1)
    closed.firewall.rules.post(type="out", action="ACCEPT", enable=1)
    closed.status.start.post()
    steps = [[rule["action"] for rule in state.rules] for state in pve.firewall_history[100]]
    assert steps[-3:] == [[], ["DROP"], ["ACCEPT", "DROP"]]
    assert pve.in_force(100).rules == []
    assert not pve.power_events[0].settled


@pytest.mark.parametrize(("onboot", "status"), [(0, "stopped"), (1, "running")])
def test_onboot_outruns_the_firewall(pve, closed, onboot, status):
    closed.config.put(onboot=onboot)
    pve.firewall_cycle()
    closed.status.start.post()
    pve.reboot_node()
    assert closed.status.current.get()["status"] == status
    assert len(pve.ran_unfiltered) == onboot


def test_what_is_planted_shows_but_is_not_our_exposure(pve, node):
    pve.plant_vm(200, running=True, firewall=True)
    pve.plant_ipset("theirs", ["192.0.2.0/24"])
    assert node.qemu(200).firewall.options.get()["enable"] == 1
    assert pve.client().cluster.firewall.ipset("theirs").get()[0]["cidr"] == "192.0.2.0/24"
    assert [exposure.vmid for exposure in pve.exposures] == [200]
    assert pve.ran_unfiltered == []


def test_a_single_rule_gives_its_position_as_text(vm):
    vm.firewall.rules.post(type="out", action="DROP")
    assert vm.firewall.rules.get()[0]["pos"] == 0
    assert vm.firewall.rules(0).get()["pos"] == "0"


def test_a_set_reads_back_sorted_as_text(vm):
    vm.firewall.ipset.post(name="Forges")
    for cidr in ("10.0.0.0/8", "9.9.9.9/32", "100.64.0.0/10"):
        vm.firewall.ipset("forges").post(cidr=cidr)
    listed = [entry["cidr"] for entry in vm.firewall.ipset("forges").get()]
    assert listed == ["10.0.0.0/8", "100.64.0.0/10", "9.9.9.9"]
