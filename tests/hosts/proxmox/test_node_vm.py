"""How a stack's VM is handled during backups, under HA, and after a failed snapshot."""

import pytest

from agentvm import progress, steps
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts import Power
from agentvm.hosts.proxmox import api, node_vm, preflight, removal, repair
from tests.hosts.proxmox.helpers import STOCK, bake_image
from tests.support.pve.project import BUILDER, GUEST, TEMPLATE

WAITING = f"VM {GUEST} is locked by a backup; waiting for it to end."


@pytest.fixture(autouse=True)
def _stock(pve):
    pve.plant_file(STOCK)


@pytest.fixture
def messages(pve, monkeypatch):
    """Collect the progress messages. The backup ends only once the user has been told of the wait."""
    lines = []

    def say(line):
        lines.append(line)
        if line == WAITING:
            pve.end_backup(GUEST)

    monkeypatch.setattr(progress, "say", say)
    return lines


ACTIONS = {
    "stop": lambda lab: lab.deployment().host.vm(lab.machine()).stop(graceful=True),
    "snapshot": lambda lab: lab.deployment().host.vm(lab.machine()).snapshots.take("one"),
    "change": lambda lab: lab.deployment().host.node.vm(GUEST).configure(onboot=0),
    "destroy": lambda lab: removal.destroy(lab.deployment().host.node.vm(GUEST)),
    "update": lambda lab: preflight.await_backups(lab.deployment().host.node, lab.deployment().stack),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_a_backups_lock_is_waited_for_and_named(lab, pve, messages, action):
    lab.plant_guest(running=True)
    pve.begin_backup(GUEST)
    ACTIONS[action](lab)
    assert messages == [WAITING]


def test_a_lock_that_outlasts_the_wait_is_an_error(lab, pve, monkeypatch):
    monkeypatch.setattr(api, "BACKUP_TIMEOUT", 0)
    vm = lab.plant_guest(running=True)
    pve.begin_backup(GUEST)
    with pytest.raises(FailedError, match=f"(?s)still locked by a backup.*`qm unlock {GUEST}`"):
        vm.stop(graceful=True)


def test_the_qemu_that_vzdump_starts_is_not_a_running_guest(lab, pve, cli, messages, monkeypatch):
    monkeypatch.chdir(lab.root)
    vm = lab.plant_guest()
    pve.begin_backup(GUEST)
    assert vm.api.get(f"{vm.path}/status/current")["status"] == "running"
    assert vm.power() is Power.STOPPED
    assert cli("start").status == 0
    assert WAITING in messages
    assert pve.vm(GUEST).status == "running"


def test_the_baked_image_stays_out_of_backups_whichever_release_made_it(lab, pve):
    bake_image(lab)
    assert pve.backed_up() == []
    node, image = lab.deployment().host.node, pve.vm(BUILDER).config
    image["scsi0"] = image["scsi0"].replace(",backup=0", "")
    settings = {key: image[key] for key in ("cpu", "balloon", "ostype", "scsihw", "serial0", "boot")}
    pve.plant_vm(TEMPLATE, "agentvm-template", template=1, tags=f"{node.tag};template", **settings)
    assert len(pve.backed_up()) == 2
    lab.step(steps.VmInstance, vm=str(TEMPLATE), key="template.id", disk="8GiB").apply({"disk": "8GiB"})
    assert pve.backed_up() == []


def test_a_guest_that_ha_manages_is_not_started_repaired_or_rolled_back(lab, pve, cli, monkeypatch):
    monkeypatch.chdir(lab.root)
    vm, host = lab.plant_guest(), lab.deployment().host
    host.vm(lab.machine()).snapshots.take("base")
    pve.vm(GUEST).ha_state = "stopped"
    for command in ("status", "start", "rollback"):
        result = cli(command)
        assert result.status == 1
        assert "HA manages it" in result.out + result.err
    with pytest.raises(FailedError, match=f"ha-manager remove vm:{GUEST}"):
        repair.repair(vm, host.node.tag)
    assert pve.ha_requests == []


def test_a_stop_that_ha_has_only_queued_is_not_done(lab, pve, monkeypatch):
    vm = lab.plant_guest(running=True)
    pve.vm(GUEST).ha_state = "started"
    monkeypatch.setattr(node_vm, "HA_TIMEOUT", 0)
    with pytest.raises(UnreachableError, match="has not acted on the request"):
        vm.stop(graceful=True)
    monkeypatch.setattr(node_vm, "eventually", lambda is_off, **_: pve.run_ha() or is_off())
    vm.stop(graceful=True)
    assert pve.vm(GUEST).status == "stopped"


@pytest.mark.parametrize("snapstate", ["prepare", "delete"])
def test_a_failed_snapshot_is_no_snapshot_and_is_taken_again(lab, pve, snapstate):
    lab.plant_guest()
    host, machine = lab.deployment().host, lab.machine()
    host.vm(machine).snapshots.take("base")
    pve.vm(GUEST).snapshots["base"]["snapstate"] = snapstate
    assert list(host.vm(machine).snapshots.times()) == []
    assert host.vm(machine).snapshots.times() == {}
    lab.step(steps.BaseSnapshot, vm="one", machine=machine).apply(None)
    assert list(host.vm(machine).snapshots.times()) == ["base"]


@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)
def test_a_failed_snapshot_does_not_stand_in_the_way_of_a_rollback(lab, pve):
    lab.plant_guest()
    host, machine = lab.deployment().host, lab.machine()
    for name in ("base", "failed"):
        host.vm(machine).snapshots.take(name)
    pve.vm(GUEST).snapshots["failed"]["snapstate"] = "prepare"
    assert host.vm(machine).snapshots.blocking_revert("base") == []
    host.vm(machine).snapshots.revert("base")
    assert list(pve.vm(GUEST).snapshots) == ["base"]


def test_both_configurations_are_those_that_proxmox_gives_one_at_a_time(lab, pve):
    vm = lab.plant_guest(running=True)
    pve.vm(vm.id).pending |= {"cores": 7, "net1": "virtio,bridge=vmbr0", "serial0": None}

    for current in (True, False):
        wanted = vm.api.get(f"{vm.path}/config", current=current)
        del wanted["digest"]
        assert vm.config(current=current) == wanted
