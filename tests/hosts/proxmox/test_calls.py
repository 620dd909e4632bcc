"""Our own API calls in each part of a rebuild. The limits are today's counts, which must not grow."""

from contextlib import contextmanager

import pytest

from agentvm import steps
from agentvm.engine.resources import Resource
from agentvm.guest import machine_records
from agentvm.hosts import Power
from agentvm.hosts.proxmox import removal
from agentvm.operations import discard, lock, power
from tests.formats import mock_preview, samples
from tests.hosts.proxmox.helpers import incarnation_step, start_step
from tests.support.pve.calls import profile, without_repeated_polls
from tests.support.pve.project import GUEST


@pytest.fixture
def at_most(pve):
    @contextmanager
    def count(limit):
        earlier = len(pve.log)
        yield
        calls = without_repeated_polls(pve.log[earlier:])
        assert 0 < len(calls) <= limit, profile(calls)

    return count


@pytest.fixture
def guest(lab, pve):
    lab.isolate().plant_template()
    lab.plant_guest(name="gateway", running=True)
    pve.vm(lab.witness.id).config["tags"] += ";recipe-0a"  # The template's recipe, or the witness would be made again.
    return lab.plant_guest(running=True)


@pytest.fixture
def released(lab, monkeypatch):
    samples.restore_proxmox("proxmox-isolated", lab, monkeypatch)
    return samples.stored_resources(lab.files)


def test_the_checks_before_pulumi_runs(lab, guest, at_most):
    deployment = lab.deployment()
    with at_most(12):
        assert lock.cut_unfiltered(deployment) == []
    with at_most(9):
        discard.check_deletion(deployment, ["agent"], [], force=False)
    with at_most(30):
        power.bring_up(deployment, [])


def test_the_search_for_leftovers(lab, released, at_most):
    deployment = lab.deployment()
    with at_most(12):
        assert deployment.host.installation.clear_leftovers(deployment.stack, list(map(Resource, released))) == []


def test_one_run_of_the_program(lab, pve, released, at_most):
    with at_most(17):
        mock_preview.destructive_changes(lab.files, pve.token)


def test_the_refresh_of_a_guest_and_what_it_rests_on(pve, released, at_most):
    targets = [each for each in map(Resource, released) if each.is_shared or each.is_part_of_guest("agent")]
    stored = [mock_preview.as_declared(each.stored, pve.token) for each in targets if each.is_step]
    with at_most(23):
        for step in stored:
            assert mock_preview.provider_of(step["outputs"]).read(step["id"], step["outputs"]).id == step["id"]


def test_the_steps_that_delete_a_guest(lab, guest, at_most):
    machine = lab.machine()
    machine_records.update(lab.files, machine, vm="one")
    start, incarnation, outputs = start_step(lab), incarnation_step(lab, purges=False), {"uuid": guest.uuid()}
    with at_most(22):
        start.remove({})
        incarnation.remove(outputs)
    assert guest.power() is Power.STOPPED


def test_the_steps_that_start_a_new_guest(lab, pve, guest, at_most):
    removal.destroy(guest)
    lab.plant_guest("unused")
    start, incarnation = start_step(lab), incarnation_step(lab)
    base = lab.step(steps.BaseSnapshot, vm="one", machine=lab.machine())
    with at_most(48):
        start.apply(None)
        base.apply(None)
    assert pve.vm(GUEST).status == "running"
    removal.destroy(guest)
    lab.plant_guest("unused").firewall.delete_all()
    with at_most(8):
        incarnation.apply(None)
