import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from agentvm import process
from agentvm.errors import FailedError, InputError
from agentvm.hosts.ground import Ground
from agentvm.hosts.local import doctor, leaving, links, qemu, strays, unrecorded, wiring
from agentvm.hosts.local.daemon import Daemon
from agentvm.hosts.local.decoys import decoy_ground
from agentvm.hosts.local.firewall import Firewall
from agentvm.hosts.local.images import LocalImages
from agentvm.hosts.local.network import Network
from agentvm.hosts.local.vm import Vm
from agentvm.hosts.protocol import Finding, Power, Readback
from agentvm.hosts.remainder import Remainder
from agentvm.policy import Ranges, Ruleset, fw
from agentvm.policy.ranges import ALWAYS_LOCAL, without
from agentvm.project import StackFiles, mounts, open_disks, shared
from agentvm.spec import LocalHostSpec, Machine, Stack
from agentvm.spec.stack import LocalNetwork


class LocalHost:
    has_decoys = True
    is_shareable = False
    witness = None

    def __init__(self, stack: StackFiles, spec: LocalHostSpec) -> None:
        if sys.platform != "linux":
            raise InputError("the local host needs Linux", "use a Proxmox host: `agentvm init --host proxmox`")
        self._spec, self._stack, self._project = spec, stack, stack.project
        self._vms, self._head_starts = stack.private("vms"), stack.private("head-starts")
        self._former_vms = stack.project.root / ".agentvm" / "stacks" / stack.name / "vms"
        self.network = Network(stack.private("network"), uplink=spec.uplink, tenants=self._qemus)
        self.firewall = Firewall(stack.private("firewall"), self.network)
        self.images = LocalImages(stack, self)

    def try_token(self, token: str) -> None:
        raise AssertionError("the local host has no token")

    def describe(self) -> str:
        speed = "KVM" if qemu.acceleration(self._spec) == "kvm" else "software emulation"
        return f"local QEMU with {speed}" + ("" if self._spec.uplink else ", with no uplink")

    def diagnose(self, stack: Stack) -> list[Finding]:
        return doctor.diagnose(stack, self._vms.parent)

    def system_packages(self) -> dict[str, str]:
        return doctor.PACKAGES

    def system_changes(self) -> dict[str, list[str]]:
        return doctor.system_changes()

    def engine_variables(self) -> dict[str, str]:
        # Pulumi would fetch the Proxmox plugin merely because its SDK is installed.
        return {"PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true"}

    def prepare_engine(self) -> None:
        return  # The local host needs no plugin.

    def site_ranges(self) -> Ranges:
        """The uplink leaves from the workstation, so its own networks are local even where they are public."""
        return without(tuple(interface.network for interface in _interfaces()), ALWAYS_LOCAL)

    def own_addresses(self) -> Ranges:
        return tuple(IPv4Network(interface.ip) for interface in _interfaces())

    def is_online(self) -> bool:
        return self._spec.uplink

    def vm(self, machine: Machine) -> Vm:
        return Vm(self._vms / machine.name, machine, self._head_starts / machine.name)

    def open_network(self) -> None:
        self.network.open(self.firewall.load)

    def close_network(self) -> None:
        for daemon in self._qemus():  # Only an interrupted bake leaves one by now.
            daemon.stop()
        self.network.close()

    def destroy(self, machine: Machine) -> None:
        self._switch_off(machine, graceful=False)
        self.vm(machine).remove()
        shared.note(self._project.root, self.vm(machine).directory, ())
        with self.firewall.editing(machine) as stored:
            stored.ipsets, stored.rules = {}, ()

    def clear_leftovers(self, stack: Stack, state: Sequence[Mapping[str, Any]]) -> list[str]:
        strays.refuse(self._stack, state)
        # Otherwise every local step takes up what it finds.
        return ["rules that it had replaced"] if self.firewall.finish_edit() else []

    def machines_in_use(self) -> list[str]:
        return strays.machines_that_have_run(self._stack)

    def remove_rest(self, stack: Stack) -> list[str]:
        return leaving.remove_rest(self, stack)

    def remainders(self) -> list[Remainder]:
        return leaving.remainders()

    def power(self, machine: Machine) -> Power:
        unrecorded.recover((vm := self.vm(machine)).directory, self._former_vms / machine.name)
        return vm.power()

    def disk_stamp(self, machine: Machine) -> str:
        state = (self.vm(machine).directory / qemu.DISK).stat()
        return f"{state.st_ino} {state.st_size} {state.st_mtime_ns}"

    def is_known_off(self, machine: Machine) -> bool:
        return self.power(machine) is Power.STOPPED

    def image(self, machine: Machine) -> str | None:
        return self.vm(machine).recipe()

    def needs_restart(self, machine: Machine) -> bool:
        unplugged = self.power(machine) is Power.RUNNING and not wiring.is_plugged(self.network.get(), machine)
        return unplugged or self.vm(machine).needs_restart(qemu.acceleration(self._spec))

    def wiring_faults(self, machine: Machine) -> list[str]:
        return wiring.faults(self.network.get(), machine) if self.power(machine) is Power.RUNNING else []

    def mend_wiring(self, machine: Machine) -> None:
        if self.wiring_faults(machine):
            wiring.mend(self.network.get(), machine)

    def read_firewall(self, machine: Machine) -> Readback:
        faults = [*self.firewall.faults(), *self.vm(machine).device_faults(), *self.wiring_faults(machine)]
        return Readback(fw.render(self.firewall.stored(machine).ruleset), faults, size=self.vm(machine).size())

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        raise AssertionError("the local host has one workstation")

    def why_unfiltered(self, machine: Machine) -> str | None:
        return "its nftables table is gone" if self.firewall.is_gone() else None

    def cut_link(self, machine: Machine) -> bool:
        if was_plugged := wiring.is_plugged(self.network.get(), machine):
            links.unplug(self.network.get(), machine)
        return was_plugged

    def flows_outlive(self, old: str | None, new: str) -> bool:
        return False  # The rules judge every packet that a caller sends, not only its first.

    def await_unlock(self, machine: Machine) -> None:
        return  # Only our own commands touch it, one at a time.

    def start(self, machine: Machine) -> None:
        self.open_network()
        if faults := self.firewall.faults():
            raise FailedError(f"{machine.name}'s firewall did not load: {faults[0]}", "run `agentvm up`")
        sources = mounts.checked_sources(self._project, machine)
        shared.note(self._project.root, self.vm(machine).directory, sources.values())
        links.plug(self.network.get(), machine)
        wiring.mend(self.network.get(), machine)
        self.vm(machine).start(self.network.get(), qemu.acceleration(self._spec), sources)

    def stop(self, machine: Machine, *, graceful: bool) -> None:
        self._switch_off(machine, graceful=graceful)
        open_disks.bring_in(self.vm(machine).directory)

    def keep_head_start(self, machine: Machine) -> None:
        # Under KVM it is not worth the disk. A gateway is rebuilt only for a new image, and virtiofs cannot be saved.
        if qemu.acceleration(self._spec) == "emulation" and not machine.slots and not machine.mounts:
            self.vm(machine).keep_head_start()

    def had_head_start(self, machine: Machine) -> bool:
        return self.vm(machine).head_start.was_taken

    def drop_head_start(self, machine: Machine) -> None:
        self.vm(machine).head_start.drop()

    def snapshots(self, machine: Machine) -> list[str]:
        return list(self.snapshot_times(machine))

    def snapshot_times(self, machine: Machine) -> dict[str, datetime]:
        return self.vm(machine).snapshots()

    def snapshot(self, machine: Machine, name: str) -> bool:
        return self.vm(machine).snapshot(name)

    def keep_warm(self, machine: Machine, stamp: str) -> None:
        self.vm(machine).keep_warm(stamp)

    def delete_snapshot(self, machine: Machine, name: str) -> None:
        self.vm(machine).delete_snapshot(name)

    def snapshots_in_the_way(self, machine: Machine, name: str) -> list[str]:
        self.vm(machine).require_whole()  # Now, while the guest still runs and its work can be pulled.
        return []

    def revert(self, machine: Machine, name: str) -> None:
        self.vm(machine).revert(name)

    def refit(self, machine: Machine) -> None:
        return  # Each start makes the command line anew, and grows the disk.

    def agent_run(self, machine: Machine, program: str, stdin: str) -> object:
        self.vm(machine).head_start.forgo()
        return self.vm(machine).agent.run(program, stdin)

    def agent_outcome(self, machine: Machine, pid: int) -> object:
        return self.vm(machine).agent.outcome(pid)

    def ssh_proxy(self, machine: Machine) -> list[str]:
        # Never None: the guest's address means nothing, or something else, on the workstation's network.
        if not (netns := self.network.find()):
            return ["false"]
        target = f"TCP4:{machine.address}:22,nodelay,connect-timeout=3"
        return [*netns.enter, "socat", "-", target]

    def own_source(self, machine: Machine) -> IPv4Address:
        return LocalNetwork.WORKSTATION

    def is_stranger(self, machine: Machine) -> bool:
        return False

    def ssh_obstacle(self, machine: Machine) -> None:
        return None

    def client_prefix(self) -> list[str]:
        return self.network.get().enter

    def console_hint(self, machine: Machine) -> str:
        return self.vm(machine).stalls.console_hint()

    def require_removable(self, machine: Machine) -> None:
        return  # Nobody else can add anything to it.

    def report_deletions(self) -> None:
        return  # A deletion that fails here raises.

    def thaw(self, machine: Machine) -> None:
        self.vm(machine).stalls.thaw()

    def resume(self, machine: Machine) -> bool:
        return self.power(machine) is Power.RUNNING and self.vm(machine).stalls.resume()

    def ground(self, stack: Stack, machine: Machine) -> AbstractContextManager[Ground]:
        return decoy_ground(self.network.get(), stack, machine, self._vms.parent / "decoys.lock")

    def _switch_off(self, machine: Machine, *, graceful: bool) -> None:
        unrecorded.recover((vm := self.vm(machine)).directory, self._former_vms / machine.name)
        vm.stop(graceful=graceful)
        if netns := self.network.find():
            links.unplug(netns, machine)

    def _qemus(self) -> list[Daemon]:
        return [Daemon(directory, "qemu") for directory in self._vms.glob("*/")]


def _interfaces() -> list[IPv4Interface]:
    found = json.loads(process.run(["ip", "-json", "-4", "address"]).stdout)
    return [
        IPv4Interface((entry["local"], entry["prefixlen"])) for link in found for entry in link.get("addr_info", [])
    ]
