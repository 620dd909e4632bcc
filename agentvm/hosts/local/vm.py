"""One local VM: a directory with its disk, the QEMU that runs there, and its link to the stack's network."""

import json
import os
import shutil
from ipaddress import IPv4Address
from pathlib import Path

from agentvm import files, formats
from agentvm.errors import FailedError
from agentvm.hosts.local import disk, integrity, link_drift, links, qemu, shares, unrecorded
from agentvm.hosts.local.agent import Agent
from agentvm.hosts.local.firewall import Firewall
from agentvm.hosts.local.network import Network
from agentvm.hosts.local.qemu_process import QemuProcess
from agentvm.hosts.local.snapshots import LocalSnapshots
from agentvm.hosts.vm import Power, Readback
from agentvm.policy import fw
from agentvm.project import StackFiles, mounts, open_disks, shared
from agentvm.spec import LocalHostSpec, LocalNetwork, Machine

_BACKING = "template.qcow2"
_ORIGIN = "origin.json"


class LocalVm:
    config = None

    def __init__(
        self, stack: StackFiles, spec: LocalHostSpec, network: Network, firewall: Firewall, machine: Machine
    ) -> None:
        self._stack, self._spec, self._network, self._firewall = stack, spec, network, firewall
        self.machine = machine
        self.directory = stack.private("vms", machine.name)
        open_disks.finish_arrival(self.directory)
        self.agent = Agent(self.directory / qemu.AGENT, machine.name)
        self.process = QemuProcess(self.directory, machine, network, self.agent)
        self.snapshots = LocalSnapshots(self.directory, self.process, self._require_whole_image)
        self._disk = self.directory / qemu.DISK

    def create(self, image: Path, seed: bytes, recipe: str | None = None) -> None:
        """Make the VM's files. It gets its own links to the image's files, so it outlives the image."""
        self._remove_files()
        with files.new_directory(self.directory) as draft:
            share(image, draft)
            (draft / qemu.DISK).rename(draft / _BACKING)
            (draft / qemu.SEED).write_bytes(seed)
            (draft / _ORIGIN).write_text(json.dumps({"version": 1, "recipe": recipe}))
            (draft / qemu.NEVER_RUN).touch()
            disk.create(draft / qemu.DISK, _BACKING)

    def destroy(self) -> None:
        self._switch_off(graceful=False)
        self._remove_files()
        shared.note(self._stack.project.root, self.directory, ())
        with self._firewall.editing(self.machine) as stored:
            stored.ipsets, stored.rules = {}, ()

    def export(self, image: Path) -> None:
        """Write the disk as an image that stands alone, with its kernel if it has one."""
        disk.convert(self._disk, "qcow2", image / qemu.DISK)
        if self.process.has_own_kernel:
            for name in (qemu.KERNEL, qemu.INITRD):
                shutil.copyfile(self.directory / name, image / name)

    def image(self) -> str | None:
        origin = self.directory / _ORIGIN
        fix = f"delete it; {self.machine.name} then shows as outdated until it is rebuilt"
        return formats.load(origin, json.loads, fix)["recipe"] if origin.exists() else None

    def damage(self) -> FailedError | None:
        """Describe any damage to the image under the VM's disk. That image is the same file as the cache's."""
        if not (path := integrity.damaged(self.directory, _BACKING)):
            return None
        name = self.machine.name
        rebuild = f"pull what you can while it runs, then run `agentvm rebuild {name}`"
        return FailedError(f"{name}'s image {path} is damaged", "run `agentvm up`" if self.machine.slots else rebuild)

    def has_seed(self, seed: bytes) -> bool:
        return (self.directory / qemu.SEED).read_bytes() == seed

    def disk_stamp(self) -> str:
        state = self._disk.stat()
        return f"{state.st_ino} {state.st_size} {state.st_mtime_ns}"

    def power(self) -> Power:
        self._find_unrecorded_process()
        if self.process.pid:
            return Power.RUNNING
        return Power.STOPPED if self._disk.exists() else Power.ABSENT

    def start(self) -> None:
        self._network.open(self._firewall.load)
        if faults := self._firewall.faults():
            raise FailedError(f"{self.machine.name}'s firewall did not load: {faults[0]}", "run `agentvm up`")
        sources = mounts.checked_sources(self._stack.project, self.machine)
        shared.note(self._stack.project.root, self.directory, sources.values())
        links.plug(self._network.get(), self.machine)
        link_drift.mend(self._network.get(), self.machine)
        acceleration = qemu.acceleration(self._spec)
        self._require_whole_image()
        shares.stop_all(self.directory)
        open_disks.bring_in(self.directory)  # `stop` does this too, but the guest may have shut itself down.
        self.process.start(acceleration, sources)

    def stop(self, *, graceful: bool) -> None:
        self._switch_off(graceful=graceful)
        open_disks.bring_in(self.directory)

    def needs_restart(self) -> bool:
        unplugged = self.power() is Power.RUNNING and not link_drift.is_plugged(self._network.get(), self.machine)
        return unplugged or self.process.needs_restart(qemu.acceleration(self._spec))

    def link_faults(self) -> list[str]:
        return link_drift.faults(self._network.get(), self.machine) if self.power() is Power.RUNNING else []

    def repair_link(self) -> None:
        if self.link_faults():
            link_drift.mend(self._network.get(), self.machine)

    def read_firewall(self) -> Readback:
        faults = [*self._firewall.faults(), *self.process.device_faults(), *self.link_faults()]
        return Readback(fw.render(self._firewall.stored(self.machine).ruleset), faults, size=self.process.size())

    def why_unfiltered(self) -> str | None:
        return "its nftables table is gone" if self._firewall.is_gone() else None

    def cut_link(self) -> bool:
        if was_plugged := link_drift.is_plugged(self._network.get(), self.machine):
            links.unplug(self._network.get(), self.machine)
        return was_plugged

    def ssh_proxy(self) -> list[str]:
        # Never None: the guest's address means nothing, or something else, on the workstation's network.
        if not (netns := self._network.find()):
            return ["false"]
        return [*netns.enter, "socat", "-", f"TCP4:{self.machine.address}:22,nodelay,connect-timeout=3"]

    def own_source(self) -> IPv4Address:
        return LocalNetwork.WORKSTATION

    def console_hint(self) -> str:
        return self.process.stalls.console_hint()

    def _switch_off(self, *, graceful: bool) -> None:
        self._find_unrecorded_process()
        self.process.stop(graceful=graceful)
        if netns := self._network.find():
            links.unplug(netns, self.machine)

    def _find_unrecorded_process(self) -> None:
        in_project = self._stack.project.root / ".agentvm" / "stacks" / self._stack.name / "vms" / self.machine.name
        unrecorded.recover(self.directory, in_project)

    def _require_whole_image(self) -> None:
        if damage := self.damage():
            raise damage

    def _remove_files(self) -> None:
        open_disks.discard(self.directory)
        files.remove(self.directory)


def share(image: Path, destination: Path) -> None:
    """Give another directory an image's files: as hard links on the same file system, and otherwise as copies."""
    for source in image.iterdir():
        try:
            os.link(source, destination / source.name)
        except OSError:
            shutil.copyfile(source, destination / source.name)
