"""The API calls of `--all-stacks` grow no faster than the number of nodes."""

import pytest

from agentvm.hosts.proxmox import neighbours, removal
from agentvm.operations import preflight
from agentvm.operations.consent import Consent
from agentvm.operations.up_all import up_all
from tests.support.pve import many
from tests.support.pve.calls import profile, without_repeated_polls

STATUS_CALLS, CHECK_CALLS = 21, 58  # For each node.


@pytest.fixture
def labs(lab, pve):
    planted = many.plant_stacks(lab, running=False)
    pve.log.clear()
    return planted


def address_problems(lab):
    deployment = lab.deployment()
    found = deployment.host.diagnose(deployment.stack)
    return [each.detail for each in found if (each.name, each.result) == ("addresses", "problem")]


@many.nodes(2, 12)
def test_status(labs, pve, cli, monkeypatch):
    monkeypatch.chdir(labs[0].root)

    assert cli("status", "--all-stacks").status == 0

    calls = without_repeated_polls(pve.log)
    assert len(calls) <= STATUS_CALLS * len(labs), profile(calls)


@many.nodes(2, 12)
def test_what_each_up_reads_of_the_whole_cluster(labs, pve, monkeypatch):
    monkeypatch.setattr("agentvm.operations.all_stacks.has_machines", lambda files: files.used)
    deployments = {each.files.name: each.deployment() for each in labs}

    def check(files):
        preflight.require_healthy_host(deployments[files.name])
        deployments[files.name].host.own_addresses()  # As `verify` does.

    stacks = up_all(labs[0].files.project, Consent(), check)

    assert stacks.remaining.keys() == deployments.keys()
    assert len(pve.log) <= CHECK_CALLS * len(labs), profile(pve.log)


@many.nodes(2)
def test_a_vm_that_is_made_between_two_stacks_is_seen(labs, pve):
    with neighbours.read_once():
        assert address_problems(labs[0]) == []
        pve.plant_vm(777, ipconfig0=f"ip={labs[1].template['address']}/24")
        (problem,) = address_problems(labs[1])
    assert "in use by VM 777" in problem


@many.nodes(3)
def test_an_address_that_an_earlier_stack_gave_up_is_free(labs, pve):
    first, second, third = labs
    third.template["address"] = second.guests["agent"]["address"]
    with neighbours.read_once():
        assert address_problems(first) == []
        assert address_problems(third) != []
        assert address_problems(second) == []
        del pve.vm(second.guests["agent"]["id"]).config["net0"]  # As its `up` might.
        assert address_problems(third) == []


@many.nodes(3)
@pytest.mark.parametrize(("is_shared", "asked"), [(False, {"pve1"}), (True, {"pve1", "pve2", "pve3"})])
def test_other_nodes_are_searched_for_a_linked_clone_only_if_they_share_its_storage(labs, pve, is_shared, asked):
    pve.storages[pve.disk_storage]["shared"] = int(is_shared)
    template = labs[0].plant_template()
    pve.log.clear()

    assert removal.find_linked_clone(template) is None

    assert {each.path.split("/")[2] for each in pve.log if each.path.endswith("/config")} == asked
