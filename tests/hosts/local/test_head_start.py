"""With a real QEMU, whose disk has no system. A pattern on the disk stands for all that the guest has done."""

import os

import pytest

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.guest import boot
from agentvm.hosts.local import agent, disk, head_start, monitor, qemu
from tests.hosts.local.conftest import Lab

SEED = bytes(512)


class Guest:
    def __init__(self, lab, image):
        self.host, self.image, self._deployment = lab.host, image, lab.deployment
        self.machine = lab.deployment.machine("agent")
        self.kept = lab.deployment.files.private("head-starts", "agent", qemu.DISK)

    @property
    def vm(self):
        return self.host.vm(self.machine)

    def make(self, seed=SEED):
        self.host.stop(self.machine, graceful=False)
        self.vm.create(self.image, seed)
        self.start()
        return self

    def start(self):
        boot.confirm_and_start(self._deployment.files, self.host, self.machine, self._deployment.firewall(self.machine))

    def ask(self, command, arguments=None):
        return monitor.ask(self.vm.directory / qemu.MONITOR, command, arguments)

    def write(self, pattern):
        self.ask("human-monitor-command", {"command-line": f'qemu-io {qemu.DISK_NODE} "write -P {pattern} 4096 512"'})

    def holds(self, pattern):
        """Switches it off to look."""
        assert self.ask("query-status")["status"] == "running"
        assert disk.snapshots(self.vm.directory / qemu.DISK) == {}
        self.host.stop(self.machine, graceful=False)
        command = ["qemu-io", "-c", f"read -P {pattern} 4096 512", self.vm.directory / qemu.DISK]
        return not process.run(command, check=False).returncode

    def keep(self):
        self.host.keep_head_start(self.machine)


@pytest.fixture
def new(tmp_path):
    (image := tmp_path / "image").mkdir()
    process.run(["qemu-img", "create", "-f", "qcow2", image / qemu.DISK, "1M"])
    with Lab(tmp_path, {"agent": {"memory": "512MiB", "cores": 1}}, acceleration="emulation") as lab:
        lab.store("agent")
        guest = Guest(lab, image).make()
        guest.write(1)
        yield guest


@pytest.fixture
def used(new):
    new.keep()
    new.write(2)
    return new


def test_each_successor_has_the_first_boot_and_nothing_after_it(used):
    for _ in range(2):
        used.keep()
        assert used.make().host.had_head_start(used.machine)
        used.keep()
        assert used.holds(1)
        used.start()
        used.write(2)
    used.host.drop_head_start(used.machine)
    assert used.make().holds(0)


def test_a_disk_that_has_run_is_never_replaced_whatever_is_missing_beside_it(used):
    used.host.stop(used.machine, graceful=False)
    (used.vm.directory / "booted-as").unlink()
    used.start()
    assert used.holds(2)


def restart(guest):
    guest.host.stop(guest.machine, graceful=False)
    guest.start()


def rescue(guest):
    with pytest.raises(UnreachableError):
        guest.host.agent_run(guest.machine, "sh", "")


@pytest.mark.parametrize("touch", [restart, rescue])
def test_none_is_kept_of_a_guest_that_may_have_been_used(new, touch, monkeypatch):
    monkeypatch.setattr(agent, "TIMEOUT", 0.05)
    touch(new)
    new.keep()
    assert not new.kept.exists()


def more_memory(guest):
    guest.machine = guest.machine.model_copy(update={"memory": 640})


def a_new_bake(guest):
    (guest.image / qemu.DISK).unlink()
    process.run(["qemu-img", "create", "-f", "qcow2", guest.image / qemu.DISK, "1M"])


def cut_short(guest):
    os.truncate(guest.kept, guest.kept.stat().st_size // 2)


def unloadable(guest):
    guest.kept.write_bytes(guest.kept.read_bytes().replace(b"QEVM", b"none"))  # How saved memory begins.


@pytest.mark.parametrize("change", [more_memory, a_new_bake, cut_short, unloadable, "seed"])
def test_where_it_does_not_fit_the_guest_boots_and_keeps_another(used, change):
    seed = b"\1" * 512 if change == "seed" else change(used) or SEED
    assert used.make(seed).holds(0)
    used.make(seed).write(3)
    used.keep()
    assert used.make(seed).holds(3)


def test_a_full_disk_costs_only_the_shortcut(new, monkeypatch):
    monkeypatch.setattr(head_start.shutil, "copyfile", lambda *_: os.write(os.open("/dev/full", os.O_WRONLY), b"x"))
    new.keep()
    assert (list(new.kept.parent.parent.iterdir()), new.holds(1)) == ([], True)


def test_a_guest_that_a_killed_command_left_paused_goes_on(new):
    new.ask("stop")
    (new.vm.directory / "paused").touch()
    new.host.thaw(new.machine)
    assert new.holds(1)
