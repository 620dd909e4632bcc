"""One VM: a directory with its disk, and the QEMU that runs there."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from agentvm import files, formats
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.local import devices, disk, head_start, monitor, qemu, seal, shares, stalls, warm
from agentvm.hosts.local.agent import Agent
from agentvm.hosts.local.daemon import Daemon
from agentvm.hosts.local.netns import Netns
from agentvm.hosts.protocol import BASE_SNAPSHOT, Power
from agentvm.project import open_disks
from agentvm.spec import Machine, Mount
from agentvm.waiting import eventually

SHUTDOWN_TIMEOUT = 120

_BACKING = "template.qcow2"
_ORIGIN = "origin.json"
NEVER_RUN = "never-run"
_OWN_SNAPSHOTS = (warm.SNAPSHOT, head_start.SNAPSHOT)


class Vm:
    def __init__(self, directory: Path, machine: Machine, lasting: Path) -> None:
        """`lasting` is a place for what outlives it."""
        self.directory = directory
        open_disks.finish_arrival(directory)
        self.agent = Agent(directory / qemu.AGENT, machine.name)
        self.stalls = stalls.Stalls(directory, machine.name, self.agent)
        self.head_start = head_start.HeadStart(directory, lasting)
        self._machine = machine
        self._qemu = Daemon(directory, "qemu")
        self._warm = warm.WarmBase(directory)
        self._disk = directory / qemu.DISK
        self._booted_as = directory / "booted-as"

    def power(self) -> Power:
        if self._qemu.pid:
            return Power.RUNNING
        return Power.STOPPED if self._disk.exists() else Power.ABSENT

    def create(self, image: Path, seed: bytes, recipe: str | None = None) -> None:
        """The VM gets its own links to the image's files, so it outlives the image."""
        self.remove()
        with files.new_directory(self.directory) as draft:
            share(image, draft)
            (draft / qemu.DISK).rename(draft / _BACKING)
            (draft / qemu.SEED).write_bytes(seed)
            (draft / _ORIGIN).write_text(json.dumps({"version": 1, "recipe": recipe}))
            (draft / NEVER_RUN).touch()
            disk.create(draft / qemu.DISK, _BACKING)

    def remove(self) -> None:
        open_disks.discard(self.directory)
        files.remove(self.directory)

    def recipe(self) -> str | None:
        origin = self.directory / _ORIGIN
        fix = f"delete it; {self._machine.name} then shows as outdated until it is rebuilt"
        return formats.load(origin, json.loads, fix)["recipe"] if origin.exists() else None

    def damage(self) -> FailedError | None:
        """To the image under its disk, which is the same file as the cache's."""
        if not (path := seal.damaged(self.directory, _BACKING)):
            return None
        name = self._machine.name
        rebuild = f"pull what you can while it runs, then run `agentvm rebuild {name}`"
        return FailedError(f"{name}'s image {path} is damaged", "run `agentvm up`" if self._machine.slots else rebuild)

    def require_whole(self) -> None:
        if damage := self.damage():
            raise damage

    def has_seed(self, seed: bytes) -> bool:
        return (self.directory / qemu.SEED).read_bytes() == seed

    def export(self, image: Path) -> None:
        """Write the disk as an image that stands alone, with its kernel if it has one."""
        disk.convert(self._disk, "qcow2", image / qemu.DISK)
        if self._has_own_kernel:
            for name in (qemu.KERNEL, qemu.INITRD):
                shutil.copyfile(self.directory / name, image / name)

    def start(self, netns: Netns, acceleration: qemu.Acceleration, sources: Mapping[Mount, Path]) -> None:
        self.require_whole()
        self.stalls.forget()
        shares.stop_all(self.directory)
        open_disks.bring_in(self.directory)  # It may have stopped by itself.
        for mount, source in sources.items():
            shares.serve(self.directory, mount, source)
        is_new = files.take_mark(self.directory / NEVER_RUN)
        self.head_start.forgo()
        files.write(self._booted_as, self._hardware(acceleration))
        command = [*netns.enter, *self._command(acceleration)]
        if is_new and self._resume_head_start(command):
            return
        disk.grow(self._disk, self._machine.disk)
        self._drop_unwanted_memory()
        if self._resume_warm_base(command):
            return
        if is_new:
            self.head_start.allow()
        if not self._launch(command):
            shares.stop_all(self.directory)
            raise FailedError(
                f"QEMU did not start {self._machine.name}: {self._qemu.last_words() or 'it does not run'}",
                "run `agentvm doctor`; if KVM is at fault, set `acceleration: emulation` on the host",
            )

    def keep_warm(self, stamp: str) -> None:
        self._warm.keep(self._whole_hardware(), stamp)

    def keep_head_start(self) -> None:
        if not self.head_start.forgo():
            return
        # It is only a shortcut, so a disk that is too full for it stops nothing.
        with self.stalls.pausing(), suppress(OSError):
            self.head_start.drop()
            if not monitor.save_memory(self.directory / qemu.MONITOR, head_start.SNAPSHOT):
                try:
                    self.head_start.keep(self._make_up())
                finally:
                    self.delete_snapshot(head_start.SNAPSHOT)

    def size(self) -> dict[str, int | str]:
        """As it runs. Empty for one that is off, which starts with the stack's."""
        if not self._qemu.pid:
            return {}
        booted_as, _ = self._last_boot()
        return {key: booted_as[key] for key in ("cores", "memory", "disk")}

    def needs_restart(self, acceleration: qemu.Acceleration) -> bool:
        if not self._qemu.pid:
            return False
        return json.dumps(self._last_boot()) != self._hardware(acceleration) or bool(self.device_faults())

    def device_faults(self) -> list[str]:
        if not (pid := self._qemu.pid):
            return []
        dead = [mount for mount in self._machine.mounts or () if not shares.daemon_of(self.directory, mount).pid]
        return [
            *(f"{mount.path} is not being shared" for mount in dead),
            *devices.faults(pid, self.directory, self._command("emulation")),
        ]

    def stop(self, *, graceful: bool) -> None:
        if graceful and self._status() == "running":
            self._ask("system_powerdown")
            eventually(lambda: not self._qemu.pid, timeout=SHUTDOWN_TIMEOUT, interval=0.2)
        self._qemu.stop()
        shares.stop_all(self.directory)

    def snapshots(self) -> dict[str, datetime]:
        if self.power() is Power.ABSENT:
            raise FailedError(f"{self._machine.name} has not been made", "run `agentvm up`")
        return {name: time for name, time in disk.snapshots(self._disk).items() if name not in _OWN_SNAPSHOTS}

    def snapshot(self, name: str) -> bool:
        if not self._qemu.pid:
            disk.snapshot(self._disk, name)
            return True
        with self.stalls.freezing() as frozen:
            self._ask("blockdev-snapshot-internal-sync", {"device": qemu.DISK_NODE, "name": name})
        return frozen

    def delete_snapshot(self, name: str) -> None:
        if self._qemu.pid:
            self._ask("blockdev-snapshot-delete-internal-sync", {"device": qemu.DISK_NODE, "name": name})
        else:
            disk.delete_snapshot(self._disk, name)

    def revert(self, name: str) -> None:
        self._warm.note_revert(to_base=False)
        disk.revert(self._disk, name)
        self._warm.note_revert(to_base=name == BASE_SNAPSHOT)

    def _resume_head_start(self, command: list[str]) -> bool:
        if not self.head_start.take(self._make_up()):
            return False
        if resumed := self._launch([*command, "-loadvm", head_start.SNAPSHOT]):
            self.delete_snapshot(head_start.SNAPSHOT)
        else:
            self.head_start.drop()
            disk.create(self._disk, _BACKING)
        return resumed

    def _resume_warm_base(self, command: list[str]) -> bool:
        if not self._warm.claim(self._whole_hardware()):
            return False
        if not (resumed := self._launch([*command, "-loadvm", warm.SNAPSHOT])):
            self._warm.forget()
            disk.revert(self._disk, BASE_SNAPSHOT)
        return resumed

    def _drop_unwanted_memory(self) -> None:
        taken = disk.snapshots(self._disk)
        if head_start.SNAPSHOT in taken:  # From a command that was killed.
            self.delete_snapshot(head_start.SNAPSHOT)
        if warm.SNAPSHOT in taken and not self._machine.warm:
            self._warm.forget()
            self.delete_snapshot(warm.SNAPSHOT)

    def _launch(self, command: list[str]) -> bool:
        (self.directory / qemu.MONITOR).unlink(missing_ok=True)
        self._qemu.start(command)
        eventually(lambda: not self._qemu.pid or self._status(), timeout=60)
        if not (running := self._status() in ("running", stalls.PAUSED)):
            self._qemu.stop()
        return running

    def _command(self, acceleration: qemu.Acceleration) -> list[str]:
        return qemu.command(self._machine, acceleration, own_kernel=self._has_own_kernel)

    def _whole_hardware(self) -> list[str]:
        """As it was last started."""
        _, acceleration = booted_as = self._last_boot()
        return [json.dumps(booted_as), *self._command(acceleration)]

    def _last_boot(self) -> Any:
        return formats.load(
            self._booted_as, json.loads, "run `agentvm stop` and `agentvm start`, which writes it again"
        )

    def _make_up(self) -> list[str]:
        """All that a first boot depends on. Two bakes of one recipe differ, so the image is known by its very file."""
        image, seed = (self.directory / _BACKING).stat(), (self.directory / qemu.SEED).read_bytes()
        return [f"{image.st_ino} {image.st_mtime_ns}", hashlib.sha256(seed).hexdigest(), *self._whole_hardware()]

    @property
    def _has_own_kernel(self) -> bool:
        return (self.directory / qemu.KERNEL).exists()

    def _hardware(self, acceleration: qemu.Acceleration) -> str:
        return json.dumps([self._machine.model_dump(include={"cores", "memory", "disk", "slots"}), acceleration])

    def _status(self) -> str | None:
        try:
            return str(self._ask("query-status")["status"]) if self._qemu.pid else None
        except UnreachableError:
            return None

    def _ask(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        return monitor.ask(self.directory / qemu.MONITOR, command, arguments)


def share(image: Path, destination: Path) -> None:
    """Give another directory an image's files: for nothing, where the two are on one file system."""
    for source in image.iterdir():
        try:
            os.link(source, destination / source.name)
        except OSError:
            shutil.copyfile(source, destination / source.name)
