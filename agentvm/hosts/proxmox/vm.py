"""One of the stack's machines on the node. Each call first checks that the VM with its id is really ours."""

from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import IPv4Address

from agentvm.hosts.proxmox import drift, link, removal, snapshots, tags
from agentvm.hosts.proxmox.agent import Agent
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.vm import Power, Readback
from agentvm.project import computers
from agentvm.spec import Machine

_NFTABLES = "the node uses the nftables back end, which the proof does not model"


@dataclass(frozen=True)
class _Part:
    connection: Connection
    machine: Machine

    def _find(self) -> NodeVm | None:
        return self.connection.node.find(self.machine.id)

    def _require(self) -> NodeVm:
        return self.connection.node.require(self.machine)


class ProxmoxSnapshots(_Part):
    def times(self) -> dict[str, datetime]:
        taken = self._require().snapshots()
        return {name: datetime.fromtimestamp(entry.get("snaptime", 0), UTC) for name, entry in taken.items()}

    def take(self, name: str) -> bool:
        return snapshots.take(self._require(), name)

    def delete(self, name: str) -> None:
        snapshots.delete(self._require(), name)

    def in_the_way(self, name: str) -> list[str]:
        if self.connection.stack.joined and (taken := self.times().get(name)):
            computers.require_way_in(self.connection.stack, f"{self.machine.name}'s snapshot {name}", taken)
        return snapshots.in_the_way(self._require(), name)

    def revert(self, name: str) -> None:
        snapshots.revert(self._require(), name)


class ProxmoxAgent(_Part):
    def run(self, program: str, stdin: str) -> object:
        return Agent(self._require()).run(program, stdin)

    def outcome(self, pid: int) -> object:
        return Agent(self.connection.node.vm_of(self.machine)).outcome(pid)


class ProxmoxConfig(_Part):
    def await_unlock(self) -> None:
        self._require().await_unlock()

    def refit(self) -> None:
        snapshots.refit(self._require(), self.machine, self.connection.node.tag)

    def require_removable(self) -> None:
        if vm := self._find():
            removal.require_removable(vm)


class ProxmoxVm(_Part):
    process = None

    @property
    def snapshots(self) -> ProxmoxSnapshots:
        return ProxmoxSnapshots(self.connection, self.machine)

    @property
    def agent(self) -> ProxmoxAgent:
        return ProxmoxAgent(self.connection, self.machine)

    @property
    def config(self) -> ProxmoxConfig:
        return ProxmoxConfig(self.connection, self.machine)

    def power(self) -> Power:
        return vm.power() if (vm := self._find()) else Power.ABSENT

    def start(self) -> None:
        link.reconnect(vm := self._require())
        vm.start()

    def stop(self, *, graceful: bool) -> None:
        if vm := self._find():
            vm.stop(graceful=graceful)

    def needs_restart(self) -> bool:
        vm = self._find()
        return vm is not None and vm.power() is Power.RUNNING and (vm.has_pending_changes() or link.is_cut(vm))

    def image(self) -> str | None:
        return tags.recipe_of(vm.tags()) if (vm := self.connection.node.own(self.machine.id)) else None

    def disk_stamp(self) -> str | None:
        # Starting a VM, in whatever way, leaves a task with its id. Sys.Audit shows every user's tasks.
        tasks = self.connection.api.get(f"{self.connection.node.path}/tasks", source="all", vmid=self.machine.id)
        return " ".join(sorted(task["upid"] for task in tasks)) or None

    def read_firewall(self) -> Readback:
        node, datacenter, bridges = self.connection.node, self.connection.datacenter, self.connection.bridges
        vm = node.vm_of(self.machine)
        faults = datacenter.faults()
        settings = drift.of_both(self.machine, node.tag, current := vm.config(current=True), vm.config())
        faults += settings.faults
        if bridge := self.machine.entrance.inner_bridge:
            faults += [*bridges.faults(bridge), *bridges.strangers(bridge)]
        if link.is_cut(vm) and vm.power() is Power.RUNNING:
            faults.append("its link is cut")
        return Readback(
            vm.firewall.text(),
            list(dict.fromkeys(faults)),
            outside=[*settings.outside, *vm.ha_faults()],
            sizes=settings.sizes,
            size=drift.size_of(current),
            unmodelled=_NFTABLES if datacenter.uses_nftables() else None,
        )

    def why_unfiltered(self) -> str | None:
        outages = self.connection.datacenter.outages()
        return outages[0] if outages else link.why_unfiltered(self._require(), self.machine)

    def cut_link(self) -> bool:
        return link.cut(self._require())

    def ssh_proxy(self) -> list[str] | None:
        return jump.command(self.machine.address) if (jump := self.connection.route.jump) else None

    def own_source(self) -> IPv4Address | None:
        return self.connection.route.source(self.machine.entrance.address)

    def console_hint(self) -> str:
        return f"see the console of VM {self.machine.id} at {self.connection.spec.endpoint}"
