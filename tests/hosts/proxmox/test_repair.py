"""Which VM settings count as drift, which stop a start, and how `up` repairs them."""

import json

import pytest

from agentvm.errors import FailedError
from agentvm.hosts.proxmox import hardware
from agentvm.steps.step import Drift
from tests.hosts.proxmox.helpers import incarnation_step, start_step
from tests.support.pve.project import GUEST


def repair(lab):
    return incarnation_step(lab).apply({"disk": "32GiB"})


def edit(config, key, value):
    """Set a key. A value that begins with a comma is appended to the key's options, and None deletes the key."""
    if value is None:
        del config[key]
    else:
        config[key] = f"{config[key]}{value}" if str(value).startswith(",") else value


def configure_as_first_release(pve):
    """Give the guest the configuration that release 9e26ed3 left on Proxmox, and return it."""
    config = pve.vm(GUEST).config
    del config["description"]
    config |= {"cpu": "host", "boot": "order=scsi0", "scsi1": "none,media=cdrom"}
    config |= {"acpi": 1, "bios": "seabios", "keyboard": "en-us", "numa": 0, "protection": 0, "tablet": 1}
    config["scsi0"] = config["scsi0"].replace("backup=0", "backup=1") + ",aio=io_uring,cache=none,replicate=1"
    return config


REPAIRABLE = [
    ("onboot", 1, "onboot is `1`, and should be `0`"),
    ("scsi2", "local-lvm:vm-100-disk-0,size=8G", "scsi2 (the disk `local-lvm:vm-100-disk-0`) is not in the stack"),
    ("ide2", "local:iso/tools.iso,media=cdrom", "ide2 (a CD drive with `local:iso/tools.iso`) is not in the stack"),
    ("audio0", "device=AC97", "audio0 is not in the stack"),
    ("machine", "q35,viommu=intel", "machine is not in the stack"),
    ("bios", "ovmf", "bios is `ovmf`, and should be `seabios`"),
    ("scsihw", None, "scsihw is not set, and should be `virtio-scsi-single`"),
    ("boot", "order=net0;scsi0", "boot is `order=net0;scsi0`, and should be `order=scsi0`"),
    ("hotplug", "disk,memory", "hotplug is `disk,memory`"),
    ("vga", "virtio-gl", "vga has `type=virtio-gl`"),
    ("cpu", "host,flags=+nested-virt", "cpu has `flags=+nested-virt`"),
    ("cpu", "max", "cpu has `cputype=max`"),
    ("agent", "0", "agent has `enabled=0`"),
    ("agent", ",freeze-fs=0", "agent has `freeze-fs=0`"),
    ("smbios1", ",serial=ds=nocloud", "smbios1 has `serial=ds=nocloud`"),
    ("scsi0", ",snapshot=1", "scsi0 has `snapshot=1`"),
    ("scsi0", ",backup=1", "scsi0 is included in backups"),
    ("net0", ",host-tunnel=1", "net0 has `host-tunnel=1`"),
]
ONLY_ROOT_CAN_REPAIR = [
    ("scsi2", "/dev/sda", "scsi2 (the disk `/dev/sda`) is not in the stack"),
    ("serial1", "/dev/ttyS0", "serial1 (a serial port) is not in the stack"),
    ("serial0", "/dev/ttyS0", "serial0 is `/dev/ttyS0`, and should be `socket`"),
    ("hookscript", "local:snippets/a.sh", "hookscript (a script that runs as root on the node) is not in the stack"),
    ("of-a-later-proxmox", "1", "of-a-later-proxmox is not in the stack"),
]
PLUGIN_REPAIRS = [
    ("name", "mine", "name is `mine`, not `agent`"),
    ("scsi1", "local:iso/other.iso,media=cdrom", "scsi1 holds `local:iso/other.iso`, which is not this VM's seed"),
]
WRONG_DISK = [
    ("scsi0", None, "scsi0, its disk, is missing"),
    ("scsi0", "local-lvm:vm-100-disk-0,size=32G", "scsi0 is `local-lvm:vm-100-disk-0`, which is not this VM's own"),
]


def test_each_setting_is_a_fault_in_force_or_pending(lab, pve):
    lab.plant_guest()
    vm, deployment, machine = pve.vm(GUEST), lab.deployment(), lab.machine()
    declared = dict(vm.config)
    assert deployment.faults(machine) == []
    for key, value, words in (*REPAIRABLE, *ONLY_ROOT_CAN_REPAIR, *PLUGIN_REPAIRS, *WRONG_DISK):
        changed = dict(declared)
        edit(changed, key, value)
        # Try the change first in the running configuration only, and then as a pending change only.
        for vm.config, vm.pending in ((changed, {key: declared.get(key)}), (declared, {key: changed.get(key)})):
            assert words in "; ".join(deployment.faults(machine))


@pytest.mark.parametrize(("key", "value", "words"), [REPAIRABLE[0], ONLY_ROOT_CAN_REPAIR[0]])
def test_drift_shows_in_status_and_stops_start_and_run(lab, pve, cli, monkeypatch, key, value, words):
    monkeypatch.chdir(lab.root)
    lab.plant_guest()
    edit(pve.vm(GUEST).config, key, value)
    for command in (
        ["status"],
        ["start"],
        ["run", "--in-guest", "--repo", "https://forge.example/app.git", "Do nothing"],
    ):
        result = cli(*command)
        assert result.status == 1
        assert words in " ".join((result.out + result.err).split())
    assert pve.power_events == []


def test_up_repairs_what_the_token_may_change(lab, pve):
    lab.plant_guest()
    outputs, config = repair(lab), pve.vm(GUEST).config
    for key, value, words in REPAIRABLE:
        edit(config, key, value)
        assert words in incarnation_step(lab).inspect(outputs).reason
        assert repair(lab) == outputs
        assert incarnation_step(lab).inspect(outputs) is None
    assert lab.faults() == []


@pytest.mark.parametrize(
    ("key", "value", "fix", "status"),
    [
        ("args", "-virtfs local,path=/", "--delete args", "stopped"),
        ("serial1", "/dev/ttyS0", "--delete serial1", "stopped"),
        ("hookscript", "local:snippets/a.sh", "--delete hookscript", "running"),
    ],
)
def test_what_only_root_can_change_is_named_with_its_command(lab, pve, key, value, fix, status):
    lab.plant_guest(running=True)
    pve.vm(GUEST).config |= {key: value, "onboot": 1}
    with pytest.raises(FailedError, match=f"run `qm set {GUEST} {fix}` on the node"):
        repair(lab)
    assert pve.vm(GUEST).status == status
    assert int(pve.vm(GUEST).config["onboot"]) == 0


@pytest.mark.parametrize(("key", "value", "_"), WRONG_DISK)
def test_a_guest_without_its_own_disk_is_left_off_and_unchanged(lab, pve, key, value, _):
    lab.plant_guest(running=True)
    edit(config := pve.vm(GUEST).config, key, value)
    before = dict(config)
    with pytest.raises(FailedError, match="does not have its own disk"):
        repair(lab)
    assert pve.vm(GUEST).status == "stopped"
    assert config == before


@pytest.mark.parametrize(("key", "value", "restarts"), [("onboot", 1, False), ("audio0", "device=AC97", True)])
def test_a_repair_restarts_a_guest_only_for_what_is_inside_it(lab, pve, key, value, restarts):
    lab.plant_guest(running=True)
    pve.vm(GUEST).config[key] = value
    found = start_step(lab).inspect({})
    assert (isinstance(found, Drift) and key in found.reason) == restarts
    repair(lab)
    assert lab.deployment().host.vm(lab.machine()).needs_restart() == restarts


def test_what_is_the_admins_to_choose_is_no_drift(lab, pve):
    lab.plant_guest(running=True)
    vm = pve.vm(GUEST)
    for key, value in {"description": "Mine", "protection": 1, "cpulimit": "1.5", "scsi0": ",mbps_wr=50"}.items():
        edit(vm.config, key, value)
    vm.config |= {"tags": f"{vm.config['tags']};blue", "unused0": f"local-lvm:vm-{GUEST}-disk-7"}
    vm.pending["keyboard"] = "de"
    before = dict(vm.config)
    assert lab.faults() == []
    assert not lab.deployment().host.vm(lab.machine()).needs_restart()
    repair(lab)
    assert vm.config == before


def test_a_link_that_is_down_is_left_down(lab, pve):
    lab.plant_guest()
    edit(config := pve.vm(GUEST).config, "net0", ",link_down=1,host-tunnel=1")
    repair(lab)
    assert hardware.parse_properties(config["net0"]).keys() == {"virtio", "bridge", "firewall", "link_down"}
    assert lab.faults() == []


def test_a_size_that_is_not_applied_is_shown_and_stops_nothing(lab, pve, cli, monkeypatch):
    monkeypatch.chdir(lab.root)
    lab.plant_guest()
    lab.guests["agent"] |= {"cores": 4, "memory": "8GiB", "disk": "40GiB"}
    lab.save()
    (guest,) = json.loads(cli("status", "--json").out)["guests"]
    assert guest["drift"] == [
        "cores is 2 on the node, and 4 in the stack",
        "memory is 4GiB on the node, and 8GiB in the stack",
        "disk is 32GiB on the node, and 40GiB in the stack",
    ]
    assert guest["firewall"] == "ok"
    assert cli("start").status == 0
    assert lab.faults() == []


def test_a_guest_that_was_given_more_memory_by_hand_is_restarted(lab, pve):
    lab.plant_guest(running=True)
    pve.vm(GUEST).config["memory"] = "current=8192"
    assert start_step(lab).inspect({}) == Drift("memory is 8GiB on the node, and 4GiB in the stack")


def test_a_guest_of_the_first_release_leaves_backups_with_no_restart(lab, pve):
    lab.plant_guest(running=True)
    configure_as_first_release(pve)
    assert lab.faults() == []
    assert incarnation_step(lab).inspect({"uuid": lab.deployment().host.node.vm(GUEST).uuid()}) == Drift(
        "scsi0 is included in backups"
    )
    repair(lab)
    assert pve.backed_up() == []
    assert not lab.deployment().host.vm(lab.machine()).needs_restart()
    assert pve.vm(GUEST).status == "running"


@pytest.mark.parametrize(("version", "cpu"), [("9.0.17", "cputype=host,flags=-nested-virt"), ("9.0.16", "host")])
def test_an_old_guest_gets_current_hardware_at_its_next_start(lab, pve, cli, monkeypatch, version, cpu):
    monkeypatch.chdir(lab.root)
    pve.version = version
    lab.plant_guest()
    config = configure_as_first_release(pve)
    assert cli("start").status == 0
    assert config["cpu"] == cpu
    assert config["boot"] == "order=scsi0;scsi1"
    assert pve.vm(GUEST).pending == {}
    assert pve.backed_up() == []
    assert lab.faults() == []


def test_the_boot_order_survives_a_call_that_also_loads_the_seed(lab, pve):
    lab.plant_guest().configure(boot=hardware.BOOT, scsi1="none,media=cdrom")
    assert pve.vm(GUEST).config["boot"] == hardware.BOOT
