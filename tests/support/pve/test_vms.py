import pytest
from proxmoxer import ResourceException

from tests.support.pve import serve
from tests.support.pve.testing import outcome, refused


def test_a_clone_gets_the_sources_firewall_or_none(node, vm):
    node.qemu(101).firewall.rules.post(type="in", action="ACCEPT")
    vm.clone.post(newid=101)
    assert node.qemu(101).firewall.rules.get() == []
    vm.firewall.rules.post(type="out", action="DROP")
    vm.clone.post(newid=102)
    assert [rule["action"] for rule in node.qemu(102).firewall.rules.get()] == ["DROP"]


def test_destroy_leaves_nothing(pve, node, vm):
    before = pve.inventory()
    vm.clone.post(newid=101)
    node.qemu(101).firewall.options.put(enable=1)
    assert pve.inventory() != before
    node.qemu(101).delete()
    assert pve.inventory() == before


def test_a_disk_is_imported_grows_and_never_shrinks(node, vm):
    assert vm.config.get()["scsi0"] == "local-lvm:vm-100-disk-0,size=3G"
    assert outcome(node, vm.resize.put(disk="scsi0", size="+5G")) == "OK"
    assert outcome(node, vm.resize.put(disk="scsi0", size="7G")) == "shrinking disks is not supported"
    node.qemu.post(vmid=101, scsi0="local-lvm:0,import-from=local-lvm:vm-100-disk-0")
    assert node.qemu(101).config.get()["scsi0"] == "local-lvm:vm-101-disk-0,size=8G"


def test_a_template_is_made_of_a_stopped_vm_without_snapshots(node, vm):
    vm.status.start.post()
    with refused("if VM is running"):
        vm.template.post()
    vm.status.stop.post()
    vm.snapshot.post(snapname="base")
    with refused("contains snapshots"):
        vm.template.post()
    vm.snapshot("base").delete()
    vm.template.post()
    assert "base-100-disk-0" in vm.config.get()["scsi0"]
    assert "it's a template" in outcome(node, vm.status.start.post())


@pytest.mark.parametrize(
    ("pve", "expected"), [({"zfs": True}, "not most recent snapshot"), ({}, "OK")], indirect=["pve"]
)
def test_only_zfs_refuses_an_older_snapshot(node, vm, expected):
    vm.snapshot.post(snapname="base")
    vm.snapshot.post(snapname="later")
    assert expected in outcome(node, vm.snapshot("base").rollback.post())
    assert outcome(node, vm.snapshot("later").rollback.post()) == "OK"


def test_a_lock_stops_changes(pve, node, vm):
    pve.snapshot_lock(100, "backup")
    with refused("is locked"):
        vm.config.put(cores=2)
    assert outcome(node, vm.status.start.post()) == "VM is locked (backup)"
    with refused("Only root"):
        vm.status.start.post(skiplock=1)


def test_a_slow_clone_is_locked_while_it_runs(pve, node, vm):
    pve.time_scale = 60
    vm.clone.post(newid=101)
    assert node.qemu(101).config.get()["lock"] == "clone"


def test_cores_wait_for_the_next_start(vm):
    vm.status.start.post()
    vm.config.put(cores=4)
    assert vm.config.get()["cores"] == 4
    assert "cores" not in vm.config.get(current=1)
    vm.status.reboot.post()
    assert vm.config.get(current=1)["cores"] == 4


def test_a_guest_can_shut_itself_down(pve, vm):
    vm.status.start.post()
    pve.power_off(100)
    assert vm.status.current.get()["status"] == "stopped"
    assert [event.event for event in pve.power_events] == ["start", "stop"]


def test_a_broken_callback_fails_the_test():
    def run():
        with serve() as pve:
            pve.at_write(1, lambda request: 1 / 0)
            pve.client().nodes("pve1").qemu.post(vmid=100)

    with pytest.raises(ExceptionGroup) as caught:
        run()
    assert caught.group_contains(ZeroDivisionError)


def test_the_agent_answers_while_the_vm_runs(vm):
    with refused("not running"):
        vm.agent.ping.post()
    vm.status.start.post()
    assert vm.agent.ping.post() == {"result": {}}
    vm.agent("fsfreeze-freeze").post()
    assert vm.agent("fsfreeze-status").post() == {"result": "frozen"}


@pytest.mark.parametrize(
    ("kind", "volume", "base_can_go"),
    [
        ("lvmthin", "vm-101-disk-0", True),
        ("zfspool", "base-100-disk-0/vm-101-disk-0", False),
        ("rbd", "base-100-disk-0/vm-101-disk-0", False),
        ("dir", "100/base-100-disk-0.raw/101/vm-101-disk-0.qcow2", False),
    ],
)
def test_a_linked_clone_holds_its_template_where_its_name_records_the_base(pve, node, kind, volume, base_can_go):
    pve.storages["local-lvm"]["type"] = kind
    node.qemu.post(vmid=100, scsi0="local-lvm:1,format=raw", template=1)
    node.qemu(100).clone.post(newid=101, full=0)
    assert pve.vm(101).config["scsi0"].startswith(f"local-lvm:{volume},")
    node.qemu(101).config.put(delete="scsi0")  # A detached disk counts too.
    node.qemu(100).delete()
    assert (pve.vm(100) is None) == base_can_go


def test_thick_lvm_has_no_linked_clones(pve, node):
    pve.storages["local-lvm"]["type"] = "lvm"
    node.qemu.post(vmid=100, scsi0="local-lvm:1", template=1)
    with pytest.raises(ResourceException, match="Linked clone feature is not supported"):
        node.qemu(100).clone.post(newid=101, full=0)
