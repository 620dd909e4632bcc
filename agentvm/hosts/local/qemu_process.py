"""The QEMU process of one local VM: starting it, stopping it, and what it was started with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentvm import files, formats
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import devices, disk, freeze, monitor, qemu, shares, warm
from agentvm.hosts.local.agent import Agent
from agentvm.hosts.local.daemon import Daemon
from agentvm.hosts.local.network import Network
from agentvm.hosts.vm import BASE_SNAPSHOT
from agentvm.spec import Machine, Mount
from agentvm.waiting import eventually

SHUTDOWN_TIMEOUT = 120


class QemuProcess:
    def __init__(self, directory: Path, machine: Machine, network: Network, agent: Agent) -> None:
        self._directory, self._machine, self._network = directory, machine, network
        self.stalls = freeze.Stalls(directory, machine.name, agent)
        self.warm = warm.WarmBase(directory)
        self._daemon = Daemon(directory, "qemu")
        self._disk = directory / qemu.DISK
        self._booted_as = directory / "booted-as"

    @property
    def pid(self) -> int | None:
        return self._daemon.pid

    @property
    def has_own_kernel(self) -> bool:
        return (self._directory / qemu.KERNEL).exists()

    def start(self, acceleration: qemu.Acceleration, sources: Mapping[Mount, Path]) -> None:
        self.stalls.forget()
        for mount, source in sources.items():
            shares.serve(self._directory, mount, source)
        files.take_mark(self._directory / qemu.NEVER_RUN)
        files.write(self._booted_as, self._hardware(acceleration))
        command = [*self.client_prefix(), *self._command(acceleration)]
        disk.grow(self._disk, self._machine.disk)
        if not self._machine.warm and warm.SNAPSHOT in disk.snapshots(self._disk):
            self.warm.forget()
            disk.delete_snapshot(self._disk, warm.SNAPSHOT)
        if not (self._resume_warm_base(command) or self._launch(command)):
            shares.stop_all(self._directory)
            raise FailedError(
                f"QEMU did not start {self._machine.name}: {self._daemon.last_words() or 'it does not run'}",
                "run `agentvm doctor`; if KVM is at fault, set `acceleration: emulation` on the host",
            )

    def stop(self, *, graceful: bool) -> None:
        if graceful and self._status() == "running":
            self.ask("system_powerdown")
            eventually(lambda: not self.pid, timeout=SHUTDOWN_TIMEOUT, interval=0.2)
        self._daemon.stop()
        shares.stop_all(self._directory)

    def thaw(self) -> None:
        self.stalls.thaw()

    def resume(self) -> bool:
        return bool(self.pid) and self.stalls.resume()

    def keep_warm(self, stamp: str) -> None:
        self.warm.keep(self._whole_hardware(), stamp)

    def client_prefix(self) -> list[str]:
        return self._network.get().enter

    def size(self) -> dict[str, int | str]:
        """Return the cores, memory and disk that the VM runs with, or nothing if it is off."""
        if not self.pid:
            return {}
        booted_as, _ = self._last_boot()
        return {key: booted_as[key] for key in ("cores", "memory", "disk")}

    def needs_restart(self, acceleration: qemu.Acceleration) -> bool:
        if not self.pid:
            return False
        return json.dumps(self._last_boot()) != self._hardware(acceleration) or bool(self.device_faults())

    def device_faults(self) -> list[str]:
        if not (pid := self.pid):
            return []
        dead = [mount for mount in self._machine.mounts or () if not shares.daemon_of(self._directory, mount).pid]
        return [
            *(f"{mount.path} is not being shared" for mount in dead),
            *devices.faults(pid, self._directory, self._command("emulation")),
        ]

    def ask(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        """Send a command to QEMU's monitor, and return the reply."""
        return monitor.ask(self._directory / qemu.MONITOR, command, arguments)

    def _resume_warm_base(self, command: list[str]) -> bool:
        if not self.warm.claim(self._whole_hardware()):
            return False
        if not (resumed := self._launch([*command, "-loadvm", warm.SNAPSHOT])):
            self.warm.forget()
            disk.revert(self._disk, BASE_SNAPSHOT)
        return resumed

    def _launch(self, command: list[str]) -> bool:
        (self._directory / qemu.MONITOR).unlink(missing_ok=True)
        self._daemon.start(command)
        eventually(lambda: not self.pid or self._status(), timeout=60)
        if not (running := self._status() in ("running", freeze.PAUSED)):
            self._daemon.stop()
        return running

    def _command(self, acceleration: qemu.Acceleration) -> list[str]:
        return qemu.command(self._machine, acceleration, own_kernel=self.has_own_kernel)

    def _whole_hardware(self) -> list[str]:
        """Describe the hardware of the last start. Saved memory fits only exactly the same hardware."""
        _, acceleration = booted_as = self._last_boot()
        return [json.dumps(booted_as), *self._command(acceleration)]

    def _last_boot(self) -> Any:
        fix = "run `agentvm stop` and `agentvm start`, which writes it again"
        return formats.load(self._booted_as, json.loads, fix)

    def _hardware(self, acceleration: qemu.Acceleration) -> str:
        return json.dumps([self._machine.model_dump(include={"cores", "memory", "disk", "slots"}), acceleration])

    def _status(self) -> str | None:
        try:
            return str(self.ask("query-status")["status"]) if self.pid else None
        except UnreachableError:
            return None
