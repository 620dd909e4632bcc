"""The QEMU process of one local VM."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm import files, formats, pidfile, progress
from agentvm.daemon import Daemon
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import devices, disk, monitor, qemu, shares, warm
from agentvm.hosts.local.agent import Agent
from agentvm.hosts.local.network import StackNetwork
from agentvm.hosts.vm import BASE_SNAPSHOT
from agentvm.spec import Machine, Mount
from agentvm.waiting import eventually

SHUTDOWN_TIMEOUT = 120

_PAUSED_BY_DISK = "io-error"  # QEMU's status after a disk write fails. It retries the write when the VM is resumed.


class QemuProcess:
    def __init__(self, directory: Path, machine: Machine, network: StackNetwork, agent: Agent) -> None:
        self._directory, self._machine, self._network, self.agent = directory, machine, network, agent
        self.tunes_kernel = True  # The benchmarks turn this off to time an ordinary boot.
        self.warm = warm.WarmBase(directory)
        self._daemon = Daemon(directory, "qemu")
        self.pid_file = self._daemon.pid_file
        self._disk = directory / qemu.DISK
        self._boot_file = directory / "booted-as"

    @property
    def pid(self) -> int | None:
        return self._daemon.pid

    @property
    def has_own_kernel(self) -> bool:
        return (self._directory / qemu.KERNEL).exists()

    def start(self, acceleration: qemu.Acceleration, sources: Mapping[Mount, Path]) -> None:
        self.agent.freeze_flag.unlink(missing_ok=True)
        for mount, source in sources.items():
            shares.serve(self._directory, mount, source)
        (self._directory / qemu.NEVER_RUN).unlink(missing_ok=True)
        files.write(self._boot_file, self._boot_settings(acceleration))
        command = [*self.client_prefix(), *self._command(acceleration)]
        disk.grow(self._disk, self._machine.disk)
        if not self._machine.warm and warm.SNAPSHOT in disk.snapshots(self._disk):
            self.warm.forget()
            disk.delete_snapshot(self._disk, warm.SNAPSHOT)
        if not (self._resume_warm_base(command) or self._try_launch(command)):
            shares.stop_all(self._directory)
            raise FailedError(
                f"QEMU did not start {self._machine.name}: {self._daemon.log_tail() or 'it does not run'}",
                "run `agentvm doctor`; if KVM is at fault, set `acceleration: emulation` on the host",
            )

    def stop(self, *, graceful: bool) -> None:
        if graceful and self._status() == "running":
            self.execute("system_powerdown")
            eventually(lambda: not self.pid, timeout=SHUTDOWN_TIMEOUT, interval=0.2)
        self._daemon.stop()
        shares.stop_all(self._directory)

    def recover_pid_file(self, old_directory: Path) -> None:
        """Rewrite a lost pid file if this VM's QEMU is running. Raise if QEMU runs but the VM's files were deleted.

        `old_directory` is where older releases kept the VM's files, inside the project.
        """
        if self.pid:
            return
        name, directory = self._machine.name, Path(os.path.realpath(self._directory))
        for pid, cwd in pidfile.working_directories():
            if cwd not in (directory, old_directory) or not _is_qemu_of(pid, name):
                continue
            if os.path.realpath(f"/proc/{pid}/cwd").endswith(" (deleted)"):
                raise FailedError(
                    f"{name} still runs, as process {pid}, but its files in {cwd.parent} were deleted",
                    f"copy its disk out of /proc/{pid}/fd if you want it; then run `kill {pid}`, and `agentvm up`",
                )
            if cwd == directory:
                pidfile.write(self.pid_file, pid)

    def thaw(self) -> None:
        self.agent.thaw_if_abandoned()

    def resume(self) -> bool:
        if self._status() != _PAUSED_BY_DISK:
            return False
        self.execute("cont")
        # Wait a second to see whether the disk is still full, in which case QEMU pauses the VM again.
        eventually(lambda: self._status() == _PAUSED_BY_DISK, timeout=1, interval=0.2)
        self.require_not_paused()
        progress.say(f"Resumed {self._machine.name}, which a full disk had paused.")
        return True

    def require_not_paused(self) -> None:
        if self._status() == _PAUSED_BY_DISK:
            free = shutil.disk_usage(self._directory).free >> 20
            raise FailedError(
                f"{self._machine.name} is paused, as its disk cannot be written: {self._directory} has {free} MiB free",
                "free some space there, and run the command again",
            )

    def keep_warm(self, stamp: str) -> bool:
        return self.warm.keep(self._warm_hardware(), stamp)

    def client_prefix(self) -> list[str]:
        return self._network.get().enter

    def size(self) -> dict[str, int | str]:
        """Return the cores, memory and disk that the VM runs with, or an empty dict if it is off."""
        if not self.pid:
            return {}
        booted_as, _ = self._read_boot_settings()
        return {key: booted_as[key] for key in ("cores", "memory", "disk")}

    def needs_restart(self, acceleration: qemu.Acceleration) -> bool:
        if not self.pid:
            return False
        is_resized = json.dumps(self._read_boot_settings()) != self._boot_settings(acceleration)
        return is_resized or bool(self.device_faults())

    def device_faults(self) -> list[str]:
        if not (pid := self.pid):
            return []
        dead = [mount for mount in self._machine.mounts or () if not shares.daemon_of(self._directory, mount).pid]
        unshared = [f"{mount.path} is not being shared" for mount in dead]
        return unshared + devices.faults(pid, self._directory, self._command("emulation"))

    def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        return monitor.execute(self._directory, command, arguments)

    def _resume_warm_base(self, command: list[str]) -> bool:
        if not self.warm.take_warm_start(self._warm_hardware()):
            return False
        if not (resumed := self._try_launch([*command, "-loadvm", warm.SNAPSHOT])):
            self.warm.forget()
            disk.revert(self._disk, BASE_SNAPSHOT)
        return resumed

    def _try_launch(self, command: list[str]) -> bool:
        (self._directory / qemu.MONITOR).unlink(missing_ok=True)
        self._daemon.start(command)
        eventually(lambda: not self.pid or self._status(), timeout=60)
        if not (running := self._status() in ("running", _PAUSED_BY_DISK)):
            self._daemon.stop()
        return running

    def _command(self, acceleration: qemu.Acceleration) -> list[str]:
        return qemu.command(self._machine, acceleration, own_kernel=self.has_own_kernel, tuned=self.tunes_kernel)

    def _warm_hardware(self) -> list[str]:
        """Describe the hardware that the VM last started with. Saved memory loads only on identical hardware."""
        size, acceleration = self._read_boot_settings()
        return [json.dumps([size, acceleration]), *self._command(acceleration)]

    def _read_boot_settings(self) -> Any:
        fix = "run `agentvm stop` and `agentvm start`, which writes it again"
        return formats.load(self._boot_file, json.loads, fix)

    def _boot_settings(self, acceleration: qemu.Acceleration) -> str:
        fields = self._machine.model_dump()
        # Keep this order: the text is compared with the stored one, and any difference restarts the VM.
        return json.dumps([{key: fields[key] for key in ("cores", "memory", "disk", "slots")}, acceleration])

    def _status(self) -> str | None:
        try:
            return str(self.execute("query-status")["status"]) if self.pid else None
        except UnreachableError:
            return None


def _is_qemu_of(pid: int, name: str) -> bool:
    import psutil  # psutil is slow to load, and most commands do not need it.

    with suppress(psutil.Error):
        words = psutil.Process(pid).cmdline()
        return words[:1] == [qemu.PROGRAM] and name in words and any(qemu.MONITOR in word for word in words)
    return False
