"""A guest that an earlier release started, with no screen. Its QEMU is real, and its disk is blank."""

import shutil
from pathlib import Path

import pytest

from agentvm import process
from agentvm.errors import FailedError
from agentvm.guest import boot
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.hosts.local import agent, qemu, qemu_process, warm
from agentvm.steps import Start
from tests.hosts.local.lab import Lab, blank_image

CURRENT_COMMAND = qemu.command


def command_of_earlier_release(*arguments, **options):
    command = [word.replace(f",{qemu.NO_NESTING}", "") for word in CURRENT_COMMAND(*arguments, **options)]
    screen = command.index(qemu.SCREEN)
    return command[: screen - 1] + command[screen + 1 :]


class Guest:
    def __init__(self, lab):
        self.deployment, self.host, self.machine = lab.deployment, lab.host, lab.deployment.machine("agent")
        self.vm, self.firewall = self.host.vm(self.machine), lab.deployment.firewall(self.machine)

    def start(self):
        boot.confirm_and_start(self.deployment.files, self.host, self.machine, self.firewall)

    def roll_back(self):
        self.vm.stop(graceful=False)
        self.vm.snapshots.revert(BASE_SNAPSHOT)
        self.start()

    def disk_io(self, request):
        command = f'qemu-io {qemu.DISK_NODE} "{request} 4096 512"'
        return self.vm.process.execute("human-monitor-command", {"command-line": command})

    def has_pattern(self, pattern):
        self.vm.stop(graceful=False)
        command = ["qemu-io", "-c", f"read -P {pattern} 4096 512", self.vm.directory / qemu.DISK]
        return not process.run(command, check=False).returncode

    @property
    def arguments(self):
        pid = (self.vm.directory / "qemu.pid").read_text().split()[0]
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")


@pytest.fixture
def guest(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "TIMEOUT", 0.05)
    image = blank_image(tmp_path / "image")
    with Lab(tmp_path, {"agent": {"memory": "512MiB", "cores": 1, "warm": True}}, acceleration="emulation") as lab:
        lab.store("agent")
        guest = Guest(lab)
        guest.vm.create(image, bytes(512))
        with monkeypatch.context() as patch:
            patch.setattr(qemu, "command", command_of_earlier_release)
            guest.start()
            guest.disk_io("write -P 1")
            guest.vm.snapshots.take(BASE_SNAPSHOT)
            guest.vm.process.keep_warm("stamp")
            guest.disk_io("write -P 2")
        yield guest


def test_the_missing_screen_is_no_drift_and_needs_no_restart(guest):
    assert qemu.SCREEN not in guest.arguments
    assert guest.deployment.faults(guest.machine) == []
    assert not guest.vm.needs_restart()


def test_the_next_start_has_the_new_hardware_and_the_same_disk(guest):
    guest.vm.stop(graceful=False)
    guest.start()
    assert qemu.SCREEN in guest.arguments
    assert guest.deployment.faults(guest.machine) == []
    assert guest.has_pattern(2)


def test_a_warm_base_with_the_old_hardware_boots_once_and_is_then_warm_again(guest):
    guest.roll_back()
    assert warm.SNAPSHOT not in guest.arguments
    guest.vm.process.keep_warm("stamp")
    guest.disk_io("write -P 2")
    guest.roll_back()
    assert warm.SNAPSHOT in guest.arguments
    assert guest.has_pattern(1)


def test_memory_that_was_saved_with_nesting_does_not_fit_a_processor_without(guest, monkeypatch):
    (booted_as := guest.vm.directory / "booted-as").write_text(booted_as.read_text().replace("emulation", "kvm"))
    current = guest.vm.process._warm_hardware()
    monkeypatch.setattr(qemu, "NO_NESTING", "")
    assert guest.vm.process._warm_hardware() != current


def test_a_new_size_restarts_the_guest_and_keeps_its_disk(guest, monkeypatch):
    monkeypatch.setattr(qemu_process, "SHUTDOWN_TIMEOUT", 0.05)
    larger = guest.machine.model_copy(update={"memory": 640})
    assert guest.host.vm(larger).needs_restart()
    start = Start(stack="lab", on=guest.deployment.stack.host, vm="", machine=larger, firewall=guest.firewall)
    monkeypatch.setattr(Start, "files", guest.deployment.files)
    start.apply(None)
    assert "640M" in guest.arguments
    assert guest.has_pattern(2)


def test_a_lost_pid_file_is_rewritten_and_deleted_files_are_reported(guest):
    record = guest.vm.directory / "qemu.pid"
    content = record.read_text()
    record.unlink()
    assert guest.vm.power() is Power.RUNNING
    assert record.read_text() == content

    shutil.rmtree(guest.vm.directory)
    guest.vm.directory.mkdir()
    try:
        with pytest.raises(FailedError, match=f"agent still runs, as process {content.split()[0]}"):
            guest.vm.power()
    finally:
        record.write_text(content)  # The lab stops only a QEMU that has a pid file.
