import pytest

from agentvm.errors import InputError
from agentvm.guest import boot
from agentvm.hosts import Power
from agentvm.hosts.proxmox import removal
from agentvm.steps.step import DRIFT, Drift, Gone
from tests.hosts.proxmox.helpers import incarnation_step, start_step
from tests.support.pve.project import GUEST


def test_an_incarnation_ends_with_its_vm(lab):
    vm = lab.plant_guest()
    outputs = incarnation_step(lab).apply(None)
    assert incarnation_step(lab).inspect(outputs) is None
    removal.destroy(vm)
    assert incarnation_step(lab).inspect(outputs) == Gone()
    lab.plant_guest()
    assert incarnation_step(lab).inspect(outputs) == Gone()


def test_an_absent_option_is_noticed_and_put_back(lab):
    lab.plant_guest()
    outputs = incarnation_step(lab).apply(None)
    del lab.stored_firewall()["options"]["policy_out"]
    assert isinstance(incarnation_step(lab).inspect(outputs), Drift)
    incarnation_step(lab).apply(outputs | {"disk": "32GiB"})
    assert lab.stored_firewall()["options"]["policy_out"] == "DROP"


@pytest.mark.parametrize(("was", "power"), [("32GiB", Power.STOPPED), ("40GiB", Power.RUNNING)])
def test_a_guest_is_stopped_to_grow_only_when_the_start_step_will_follow(lab, was, power):
    vm = lab.plant_guest(running=True)
    incarnation_step(lab, "40GiB").apply({"disk": was})
    assert vm.disk_size() == 40 * 1024
    assert vm.power() == power


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)
def test_a_migrated_guest_stops_the_run_instead_of_being_replaced(lab, pve):
    lab.plant_guest()
    pve.move_to(GUEST, "pve2")
    with pytest.raises(InputError, match="is on pve2, not on pve1"):
        incarnation_step(lab).inspect({"uuid": "any"})


def test_anothers_vm_is_absent_and_never_stopped(lab, pve):
    pve.plant_vm(GUEST, running=True)
    assert start_step(lab).inspect({}) == Gone()
    start_step(lab).remove({})
    assert pve.writes == []


@pytest.mark.parametrize(
    ("earlier", "restarts"),
    [
        (lambda lab: lab.network["workstations"].append("192.0.2.21"), True),
        (lambda lab: lab.network.update(local=[]), True),
        (lambda lab: lab.network.update(local=["203.0.113.128/25", "203.0.113.64/26"]), False),
        (lambda lab: lab.guests["agent"].update(egress="none"), False),
        (lambda lab: lab.set_forges("198.51.100.0/24"), False),
    ],
)
def test_a_guest_restarts_when_something_that_it_could_do_is_forbidden(lab, pve, earlier, restarts):
    lab.network["local"] = ["203.0.113.128/25"]
    lab.plant_guest(running=True)
    now = start_step(lab)
    earlier(lab)
    now.apply({"firewall": start_step(lab).firewall})
    assert [event.event for event in pve.power_events] == ["start", *(["stop", "start"] if restarts else [])]


def test_a_guest_restarts_after_its_firewall_was_tampered_with(lab, pve):
    lab.plant_guest(running=True)
    start_step(lab).apply({"firewall": start_step(lab).firewall, DRIFT: "unexpected `OUT ACCEPT`"})
    assert [event.event for event in pve.power_events] == ["start", "stop", "start"]


def test_a_firewall_that_changes_during_the_wait_is_read_again_before_the_start(lab):
    vm, deployment, machine = lab.plant_guest(), lab.deployment(), lab.machine()

    def open_up():
        lab.stored_firewall()["options"]["policy_out"] = "ACCEPT"

    with pytest.raises(boot.WrongFirewallError, match="policy_out: ACCEPT"):
        boot.confirm_and_start(
            lab.files, deployment.host, machine, deployment.firewall(machine), wait_before_start=open_up
        )
    assert vm.power() is Power.STOPPED
