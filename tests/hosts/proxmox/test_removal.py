"""Deleting a VM, or rolling it back, destroys nothing that the owner added."""

import pytest

from agentvm import steps
from agentvm.engine import recovery
from agentvm.engine.resources import Resource
from agentvm.errors import FailedError, InputError
from agentvm.guest.configure import Settings
from agentvm.hosts.proxmox import hardware, removal
from agentvm.operations import discard
from tests.hosts.proxmox.helpers import incarnation_step
from tests.support.pve.project import GUEST

DATA = f"local-lvm:vm-{GUEST}-disk-1"


def ways_to_delete(lab, vm):
    """Return each way to delete the guest: its steps, in Pulumi's order of removal, and then agentvm's commands."""
    deployment, machine = lab.deployment(), lab.machine()
    follows = {"vm": "one", "machine": machine}
    delivery = {"payload": "", "seed_key": "", "settings": Settings.for_guest(deployment.stack, "agent")}
    urn = "urn:pulumi:lab::agentvm::agentvm:index:AgentVm$pulumi-python:dynamic/agentvm:Seed::agent"
    seed = Resource({"urn": urn, "inputs": {"machine": machine.model_dump(mode="json")}})
    return [
        lambda: lab.step(steps.BaseSnapshot, **follows).remove({}),
        lambda: lab.step(steps.Configure, **follows, **delivery).remove({}),
        lambda: lab.step(steps.Start, **follows, firewall="").remove({}),
        lambda: incarnation_step(lab).remove({"uuid": vm.uuid()}),
        lambda: discard.check_deletion(deployment, ["agent"], [seed], force=True),
        lambda: removal.destroy(vm),
    ]


def add_detached_disk(vm, pve):
    vm.configure(scsi2="local-lvm:1")
    vm.configure(delete="scsi2")


OBSTACLES = {
    f"qm disk move {GUEST} scsi2 --target-vmid": lambda vm, pve: vm.configure(scsi2="local-lvm:1"),
    f"qm disk move {GUEST} unused0 --target-vmid": add_detached_disk,
    f"qm disk move {GUEST} sata0 --target-vmid": lambda vm, pve: vm.configure(
        sata0="local-lvm:1"
    ),  # A SATA disk stays pending.
    f"qm set {GUEST} --protection 0": lambda vm, pve: vm.configure(protection=1),
    f"ha-manager remove vm:{GUEST}": lambda vm, pve: setattr(pve.vm(GUEST), "ha_state", "started"),
    f"pvesr delete {GUEST}-0": lambda vm, pve: pve.replication_jobs.append({"id": f"{GUEST}-0", "guest": GUEST}),
}


@pytest.mark.parametrize("fix", OBSTACLES)
def test_every_way_to_delete_it_refuses_before_it_is_stopped(lab, pve, fix):
    vm = lab.plant_guest(running=True)
    OBSTACLES[fix](vm, pve)
    writes = len(pve.writes)
    for remove in ways_to_delete(lab, vm):
        with pytest.raises(FailedError, match=f"(?s)VM {GUEST} was not deleted: .*{fix}"):
            remove()
    assert len(pve.writes) == writes


def test_a_disk_that_proxmox_would_not_delete_is_no_obstacle(lab, pve):
    theirs = hardware.volume_of(pve.plant_vm(100).config["scsi0"])
    vm = lab.plant_guest()
    pve.vm(GUEST).config |= {"scsi2": theirs, "scsi3": "/dev/sda"}
    removal.destroy(vm)
    assert GUEST not in pve.inventory()["vms"]
    assert theirs in pve.inventory()["volumes"][pve.node]


@pytest.mark.parametrize(
    ("volume", "elsewhere"),
    [
        ("local-lvm:vm-210-disk-1", False),
        ("local:210/data.qcow2", False),
        ("local:210/vm-100-disk-0.qcow2", False),
        ("local:9000/base-9000-disk-0.qcow2/210/vm-210-disk-0.qcow2", False),
        ("tank:base-9000-disk-0/vm-210-disk-0", False),
        ("plugin:a-name-that-says-nothing", False),
        ("local-lvm:vm-2100-disk-0", True),
        ("local:100/vm-100-disk-0.qcow2", True),
        ("/dev/disk/by-id/ata-1", True),
    ],
)
def test_a_volume_counts_as_the_vms_own_unless_its_name_says_otherwise(volume, elsewhere):
    assert hardware.belongs_elsewhere(volume, 210) == elsewhere


def test_up_detaches_an_added_disk_from_a_guest_that_is_off_and_keeps_it(lab, pve, capfd):
    lab.plant_guest(running=True).configure(scsi2="local-lvm:1")
    writes = len(pve.writes)
    incarnation_step(lab).apply({"disk": "32GiB"})
    assert [write.path.rpartition("/")[2] for write in pve.writes[writes:]] == ["shutdown", "config"]
    assert pve.vm(GUEST).config["unused0"] == DATA
    assert DATA in pve.inventory()["volumes"][pve.node]
    assert f"Detached {DATA}" in capfd.readouterr().err
    assert lab.faults() == []


def test_a_rollback_keeps_an_added_disk_and_never_reverts_one(lab, pve, capfd):
    vm, host, machine = lab.plant_guest(), lab.deployment().host, lab.machine()
    host.vm(machine).snapshots.take("base")
    vm.configure(scsi2="local-lvm:1")
    host.vm(machine).snapshots.take("later")
    with pytest.raises(InputError, match=f"later includes {DATA}"):
        host.vm(machine).snapshots.blocking_revert("later")
    host.vm(machine).snapshots.revert("base")
    host.vm(machine).config.restore_hardware()
    assert pve.vm(GUEST).config["unused0"] == DATA
    assert DATA in pve.inventory()["volumes"][pve.node]
    assert f"Detached {DATA}" in capfd.readouterr().err


def test_a_destroy_leaves_backup_jobs_as_they_are(lab, pve):
    pve.backup_jobs.append(job := {"id": "nightly", "all": 1, "exclude": f"102,{GUEST}"})
    removal.destroy(lab.plant_guest())
    assert job["exclude"] == f"102,{GUEST}"


def test_a_state_that_would_still_purge_is_refused_only_where_a_job_has_the_id(lab, pve):
    outputs = {"uuid": lab.plant_guest().uuid()}
    pve.backup_jobs.append(job := {"id": "nightly", "all": 1, "exclude": f"{GUEST}0"})
    incarnation_step(lab).remove(outputs)
    job["exclude"] = f"102,{GUEST}"
    incarnation_step(lab, purges=False).remove(outputs)
    with pytest.raises(FailedError, match="out of the backup job nightly"):
        incarnation_step(lab).remove(outputs)


def test_a_state_that_would_purge_is_corrected_once():
    state = [
        {"type": "proxmoxve:index/vmLegacy:VmLegacy", "outputs": {"purgeOnDestroy": True}},
        {"type": "pulumi-python:dynamic/agentvm:Incarnation", "outputs": {}},
        {"type": "pulumi-python:dynamic/agentvm:Seed", "outputs": {}},
    ]
    assert recovery.stop_purging(state)
    assert [resource["outputs"] for resource in state] == [{"purgeOnDestroy": False}, {"purges": False}, {}]
    assert not recovery.stop_purging(state)


def test_a_destroy_that_leaves_a_disk_says_so(lab, pve, capfd):
    vm = lab.plant_guest()
    pve.stuck_volumes.add(volume := vm.volume())
    removal.destroy(vm)
    assert f"warning: the task `qmdestroy {GUEST}` on pve1: Could not remove disk '{volume}'" in capfd.readouterr().err


def test_a_disk_that_the_plugin_failed_to_delete_is_reported_once(lab, pve, capfd):
    vm, host = lab.plant_guest(), lab.deployment().host
    pve.stuck_volumes.add(volume := vm.volume())
    incarnation_step(lab).remove({"uuid": vm.uuid()})
    host.plugin.finish_deletions()  # Another guest's step may come first.
    pve.client().nodes(pve.node).qemu(GUEST).delete()
    for _ in range(2):
        lab.step(steps.DatacenterFirewall).remove({})
    assert capfd.readouterr().err.count(f"Could not remove disk '{volume}'") == 1
