"""A guest that an earlier release started, with no screen. Its QEMU is real, and its disk has no system."""

from pathlib import Path

import pytest

from agentvm import process
from agentvm.guest import boot
from agentvm.hosts import BASE_SNAPSHOT
from agentvm.hosts.local import agent, monitor, qemu, qemu_process, warm
from agentvm.steps import Start
from tests.hosts.local.conftest import Lab

TODAY = qemu.command


def earlier(*arguments, **options):
    command = [word.replace(f",{qemu.NO_NESTING}", "") for word in TODAY(*arguments, **options)]
    screen = command.index(qemu.SCREEN)
    return command[: screen - 1] + command[screen + 1 :]


class Guest:
    def __init__(self, lab):
        self.deployment, self.host, self.machine = lab.deployment, lab.host, lab.deployment.machine("agent")
        self.vm, self.firewall = self.host.vm(self.machine), lab.deployment.firewall(self.machine)

    def start(self):
        boot.confirm_and_start(self.deployment.files, self.host, self.machine, self.firewall)

    def roll_back(self):
        self.host.vm(self.machine).stop(graceful=False)
        self.host.vm(self.machine).snapshots.revert(BASE_SNAPSHOT)
        self.start()

    def disk(self, order):
        return monitor.ask(
            self.vm.directory / qemu.MONITOR,
            "human-monitor-command",
            {"command-line": f'qemu-io {qemu.DISK_NODE} "{order} 4096 512"'},
        )

    def holds(self, pattern):
        self.host.vm(self.machine).stop(graceful=False)
        command = ["qemu-io", "-c", f"read -P {pattern} 4096 512", self.vm.directory / qemu.DISK]
        return not process.run(command, check=False).returncode

    @property
    def arguments(self):
        pid = (self.vm.directory / "qemu.pid").read_text().split()[0]
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")


@pytest.fixture
def guest(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "TIMEOUT", 0.05)
    (image := tmp_path / "image").mkdir()
    process.run(["qemu-img", "create", "-f", "qcow2", image / qemu.DISK, "1M"])
    with Lab(tmp_path, {"agent": {"memory": "512MiB", "cores": 1, "warm": True}}, acceleration="emulation") as lab:
        lab.store("agent")
        guest = Guest(lab)
        guest.vm.create(image, bytes(512))
        with monkeypatch.context() as patch:
            patch.setattr(qemu, "command", earlier)
            guest.start()
            guest.disk("write -P 1")
            guest.host.vm(guest.machine).snapshots.take(BASE_SNAPSHOT)
            guest.host.vm(guest.machine).process.keep_warm("stamp")
            guest.disk("write -P 2")
        yield guest


def test_it_is_no_drift_and_needs_no_restart(guest):
    assert qemu.SCREEN not in guest.arguments
    assert guest.deployment.faults(guest.machine) == []
    assert not guest.host.vm(guest.machine).needs_restart()


def test_its_next_start_has_the_new_hardware_and_the_same_disk(guest):
    guest.host.vm(guest.machine).stop(graceful=False)
    guest.start()
    assert qemu.SCREEN in guest.arguments
    assert guest.deployment.faults(guest.machine) == []
    assert guest.holds(2)


def test_its_warm_base_boots_once_and_is_then_warm_again(guest):
    guest.roll_back()
    assert warm.SNAPSHOT not in guest.arguments
    guest.host.vm(guest.machine).process.keep_warm("stamp")
    guest.disk("write -P 2")
    guest.roll_back()
    assert warm.SNAPSHOT in guest.arguments
    assert guest.holds(1)


def test_memory_that_was_saved_with_nesting_does_not_fit_a_processor_without(guest, monkeypatch):
    (booted_as := guest.vm.directory / "booted-as").write_text(booted_as.read_text().replace("emulation", "kvm"))
    today = guest.vm.process._whole_hardware()
    monkeypatch.setattr(qemu, "NO_NESTING", "")
    assert guest.vm.process._whole_hardware() != today


def test_a_new_size_does_restart_it_and_keeps_its_disk(guest, monkeypatch):
    monkeypatch.setattr(qemu_process, "SHUTDOWN_TIMEOUT", 0.05)
    larger = guest.machine.model_copy(update={"memory": 640})
    assert guest.host.vm(larger).needs_restart()
    start = Start(stack="lab", on=guest.deployment.stack.host, vm="", machine=larger, firewall=guest.firewall)
    monkeypatch.setattr(Start, "files", guest.deployment.files)
    start.apply(None)
    assert "640M" in guest.arguments
    assert guest.holds(2)
