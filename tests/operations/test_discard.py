"""The check for unfetched work on Proxmox: in stopped guests, snapshots and runs. The guest is a fake."""

import shutil
import tarfile

import pytest

from agentvm import steps
from agentvm.errors import FailedError
from agentvm.guest import machine_records
from agentvm.guest.ssh.connection import Ssh
from agentvm.operations import discard
from agentvm.steps import deleting
from agentvm.waiting import eventually
from agentvm.work import unfetched
from tests.support.git_shell import commit, sh
from tests.support.pve.project import GUEST
from tests.support.runs.guest import Guest


@pytest.fixture
def site(desk, monkeypatch):
    """A fake guest that has its `base` snapshot and a recorded `Start` step, as after `up`."""
    monkeypatch.setattr(Guest, "wait", Guest.open, raising=False)
    monkeypatch.setattr(unfetched, "Ssh", lambda *arguments, **options: SshToFakeGuest(desk, *arguments, **options))
    deployment, machine = desk.lab.deployment(), desk.lab.machine()
    deployment.host.vm(machine).snapshots.take("base")
    desk.lab.step(steps.Start, vm="1", machine=machine, firewall=deployment.firewall(machine)).inspect({})
    desk.notes = desk.agent.home / "notes"
    return desk


class SshToFakeGuest(Ssh):
    """An `Ssh` that reaches the fake guest. Steps build their own `Ssh`, so patching `Deployment` misses them."""

    def __init__(self, desk, stack, host, machine, user, **options):
        super().__init__(stack, host, machine, user, **options)
        if machine.name in desk.guests:
            guest = desk.guests[machine.name]
            self.open, self.wait, self.bounded = guest.open, guest.open, guest.bounded


def refusal(site, kind=steps.BaseSnapshot, **inputs):
    """Delete the step as a new Pulumi run would. Return the error's text, or None if the deletion is allowed."""
    deleting._results_of.cache_clear()
    try:
        site.lab.step(kind, **{"vm": "1", "machine": site.lab.machine()} | inputs).remove({})
    except FailedError as error:
        return str(error)
    return None


def count_starts(pve):
    return sum(event.event == "start" and event.vmid == GUEST for event in pve.power_events)


def test_an_empty_guest_is_stopped_right_after_it_is_inspected(site, pve):
    assert refusal(site) is None
    assert pve.vm(GUEST).status == "stopped"
    before = count_starts(pve)
    assert refusal(site) is None, "a run that was killed is finished by the next"
    assert count_starts(pve) == before


def test_every_step_of_a_guest_refuses(site, pve):
    site.notes.touch()
    uuid = site.lab.deployment().host.node.vm_of(site.lab.machine()).uuid()
    assert "the file notes" in refusal(site, steps.Start, firewall="")
    incarnation = site.lab.step(steps.VmInstance, vm=str(GUEST), key="guests.agent.id", disk="32GiB", purges=False)
    deleting._results_of.cache_clear()
    with pytest.raises(FailedError, match="the file notes"):
        incarnation.remove({"uuid": uuid})
    assert pve.vm(GUEST).status == "running"


def test_the_step_of_a_vm_that_has_gone_leaves_its_successor_alone(site, pve):
    assert refusal(site, vm="0") is None
    assert pve.vm(GUEST).status == "running"


@pytest.mark.parametrize(
    ("value", "is_discarded"), [("agent", True), ("all", True), ("a, agent", True), ("other", False)]
)
def test_the_variable_discards_the_guests_that_it_names(site, monkeypatch, value, is_discarded):
    site.agent.answers = False
    monkeypatch.setenv("AGENTVM_DISCARD", value)
    said = refusal(site)
    assert (said is None) == is_discarded
    assert is_discarded or "cannot be asked: agent does not answer" in said
    assert is_discarded or "AGENTVM_DISCARD=agent,other" in said


def test_a_guest_that_stop_found_empty_is_not_started(site, pve):
    site.cli("stop")
    before = count_starts(pve)
    assert refusal(site) is None
    assert count_starts(pve) == before


def test_a_guest_that_somebody_else_has_started_since_is_asked_again(site, pve):
    site.cli("stop")
    vm = site.lab.deployment().host.node.vm_of(site.lab.machine())
    vm.start()
    site.notes.touch()
    vm.stop(graceful=True)
    assert "the file notes" in refusal(site)
    assert pve.vm(GUEST).status == "stopped"


def test_a_stopped_guest_is_asked_again_once_the_repository_here_has_gone(site):
    site.cli("push", site.app)
    site.cli("stop")
    shutil.rmtree(site.app)
    assert "1 commit on main" in refusal(site)


def test_a_stopped_guest_is_not_started_behind_other_rules(site, pve):
    site.cli("stop", "--force")
    site.lab.stored_firewall()["rules"].clear()
    before = count_starts(pve)
    assert "cannot be asked: agent's firewall is not the one" in refusal(site)
    assert count_starts(pve) == before


def test_a_guest_that_was_never_configured_holds_nothing(site):
    site.agent.answers = False
    machine_records.update(site.lab.files, site.lab.machine(), is_blank=True)
    assert "cannot be asked" in refusal(site), "it has a snapshot, so the record is out of date"
    site.lab.deployment().host.vm(site.lab.machine()).snapshots.delete("base")
    assert refusal(site) is None


def test_a_named_snapshot_counts_until_its_work_is_here(site):
    site.cli("push", site.app)
    sh(site.agent.home / "work/app", commit("own"))
    assert site.cli("snapshot", "keep").status == 0
    shutil.move(site.agent.home / "work/app", site.root / "kept")  # A rollback to `base` would remove it too.
    assert "agent: the snapshot keep" in refusal(site)

    shutil.move(site.root / "kept", site.agent.home / "work/app")
    site.cli("pull", site.app)
    assert refusal(site) is None


def test_a_snapshot_that_was_taken_in_proxmox_counts_until_it_has_been_looked_into(site):
    site.lab.deployment().host.vm(site.lab.machine()).snapshots.take("theirs")
    assert "the snapshot theirs" in refusal(site)
    salvage = site.cli("salvage")
    assert salvage.status == 1
    assert "Left in agent: the snapshot theirs" in salvage.out
    assert site.cli("rollback", "agent", "theirs").status == 0
    assert refusal(site) is None


def test_a_run_holds_up_the_deletion_until_it_is_collected(site):
    run = site.run("wait_for_go", "-d")["id"]
    assert f"run {run} has not been collected" in refusal(site)
    assert f"run {run} has not ended" in site.cli("salvage").out
    (site.agent.home / "go").touch()
    assert eventually(lambda: site.cli_json("runs")["runs"][0]["outcome"], timeout=60)
    (site.agent.home / "go").unlink()
    site.cli("salvage")
    assert refusal(site) is None


def test_what_a_set_up_would_make_again_is_no_work_until_it_changes(site):
    sh(site.app, "echo '*.log' > .gitignore; git add .; git commit -qm ignore")
    site.declare(repos={"app": {"source": str(site.app), "setup": "echo built > build.log"}})
    name = site.run("commit one-more")["checkout"]["name"]
    guests, agent = discard.work_inspector(site.lab.deployment()), site.lab.machine()
    assert guests.inspect(agent).work == []
    sh(site.agent.homes[name] / "work" / name, "echo mine >> build.log")
    assert guests.inspect(agent).work == [f"~/work/{name}: the file build.log"]


def test_salvage_starts_a_stopped_guest_and_lets_it_go(site, pve, tmp_path):
    site.notes.write_text("mine")
    site.cli("stop")
    assert "the file notes" in refusal(site)
    (report,) = site.cli_json("salvage", "agent", "--output", tmp_path / "saved.tar")["guests"]
    assert report == {"guest": "agent", "archive": f"{tmp_path}/saved.tar", "saved": ["~: the file notes"], "left": []}
    with tarfile.open(report["archive"]) as archive:
        assert archive.extractfile("notes").read() == b"mine"
    assert pve.vm(GUEST).status == "stopped"
    assert refusal(site) is None
    assert "exists" in site.cli("salvage", "--output", report["archive"]).err
