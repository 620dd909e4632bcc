"""`workstation add` and `remove`, for a computer whose address changes."""

import json
from ipaddress import IPv4Address

import pytest

from agentvm import steps
from agentvm.guest.deployment import Deployment
from agentvm.hosts.proxmox import route
from agentvm.steps.step import DRIFT
from agentvm.work.runs.boundary import require_boundary
from tests.support.pve.project import GUEST

OUTSIDE = "198.51.100.7"  # This address is public, and lies in a forge's range.


def test_a_new_address_is_named_and_let_in_with_no_restart(office):
    events = len(office.lab.pve.power_events)
    office.desk.ip("address flush dev lan", "address add 192.0.2.77/24 dev lan")
    for command in (["exec", "--", "true"], ["start"]):
        assert "this computer is 192.0.2.77, which is not in network.workstations" in office.run(*command, status=3)

    office.run("workstation", "add")
    office.run("workstation", "remove", "192.0.2.20")
    office.run("status")
    deployment = Deployment.open()
    assert require_boundary(deployment, deployment.machine("agent")).drift == []
    assert len(office.lab.pve.power_events) == events

    office.run("stop")
    office.run("workstation", "add", "10.8.0.0/24")
    office.run("start")
    office.run("status")


@pytest.fixture
def set_address(cli, lab, monkeypatch):
    monkeypatch.chdir(lab.root)

    def move(address):
        monkeypatch.setattr(route, "own_address", lambda _: address and IPv4Address(address))

    move("192.0.2.20")
    return move


def start_step():
    deployment = Deployment.open()
    machine = deployment.machine("agent")
    return steps.Start(
        stack="lab", on=deployment.stack.host, vm="one", machine=machine, firewall=deployment.firewall(machine)
    )


@pytest.mark.parametrize(
    ("commands", "restarts"),
    [
        ([("add", OUTSIDE)], False),
        ([("add", OUTSIDE), ("remove", OUTSIDE), ("remove", "10.8.0.0/24")], False),
        ([("add", "10.9.0.1"), {"type": "in", "source": "10.66.0.1", "proto": "tcp", "dport": "22"}], True),
        ([("add", "10.9.0.1"), {"type": "out", "dest": "10.66.0.1"}], True),
    ],
)
def test_the_next_up_restarts_a_guest_only_for_a_change_by_hand(cli, lab, set_address, commands, restarts):
    lab.network["workstations"].append("10.8.0.0/24")
    vm = lab.plant_guest(running=True)
    before = start_step()
    for command in commands:
        if isinstance(command, dict):
            vm.api.post(f"{vm.path}/firewall/rules", action="ACCEPT", enable=True, comment="SSH", **command)
        else:
            assert cli("workstation", *command).status == cli("status").status == 0
    drift = before.inspect({})
    deployment = Deployment.open()
    if restarts:
        vm.firewall.write(deployment.rules(deployment.machine("agent")))
    start_step().apply({"firewall": before.firewall, DRIFT: drift.reason})
    assert len(lab.pve.power_events) == (3 if restarts else 1)


def test_it_refuses_a_lock_out_and_bad_input_and_changes_nothing(cli, lab, set_address):
    lab.network["workstations"].append("10.8.0.0/24")
    lab.plant_guest()
    text, writes = lab.files.file.read_bytes(), len(lab.pve.writes)
    for own, command, words in [
        ("192.0.2.20", ["remove", "192.0.2.20", "--force"], "would be locked out"),
        ("172.16.0.9", ["remove", "10.8.0.0/24"], "pass --force"),
        ("192.0.2.20", ["remove", "10.8.0.1"], "is not listed"),
        ("192.0.2.20", ["add", "laptop"], "laptop"),
        ("192.0.2.20", ["add", "192.0.2.210"], "already used"),
        (None, ["add"], "cannot be told"),
    ]:
        set_address(own)
        refused = cli("workstation", *command)
        assert refused.status == 2, refused
        assert words in refused.err, refused
    assert lab.files.file.read_bytes() == text
    assert len(lab.pve.writes) == writes

    assert json.loads(cli("workstation", "remove", "10.8.0.0/24", "--force", "--json").out)["workstations"] == [
        "192.0.2.20"
    ]
    assert "is the only entry" in cli("workstation", "remove", "192.0.2.20", "--force").err


def test_a_removal_that_was_killed_is_finished_by_repeating_it(cli, lab, set_address):
    lab.plant_guest()
    before = lab.files.file.read_bytes()
    cli("workstation", "add", "10.8.0.0/24")
    lab.files.file.write_bytes(before)
    assert "10.8.0.0/24" in repr(lab.stored_firewall(GUEST))
    assert cli("workstation", "remove", "10.8.0.0/24").status == 0
    assert "10.8.0.0/24" not in repr(lab.stored_firewall(GUEST))
    assert "is not listed" in cli("workstation", "remove", "10.8.0.0/24").err


def test_a_failed_proof_puts_the_file_back(cli, lab, set_address, monkeypatch):
    lab.plant_guest()
    text, rules = lab.files.file.read_bytes(), repr(lab.stored_firewall(GUEST))
    monkeypatch.setattr("agentvm.policy.plan.local_ranges", lambda _: ())
    assert "not safe to apply" in cli("workstation", "add", OUTSIDE).err
    assert lab.files.file.read_bytes() == text
    assert repr(lab.stored_firewall(GUEST)) == rules


def test_from_outside_the_subnet_the_error_says_that_the_address_may_be_translated(lab, set_address):
    set_address("172.16.0.9")
    obstacle = lab.deployment().host.sharing.ssh_obstacle(lab.machine())
    assert "172.16.0.9" in obstacle.cause
    assert "translates" in obstacle.fix
    assert obstacle.certain is False
