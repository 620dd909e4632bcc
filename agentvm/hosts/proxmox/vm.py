"""The Proxmox implementation of `Vm`. Before a call changes a VM, it checks that the VM is the stack's."""

from ipaddress import IPv4Address

from agentvm import readings
from agentvm.hosts.proxmox import drift, hardware, removal, repair, tags
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.guest_agent import ProxmoxAgent
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.snapshots import ProxmoxSnapshots
from agentvm.hosts.vm import Power, Readback
from agentvm.spec import Machine

_NFTABLES_CAVEAT = "the node uses the nftables back end, which the proof does not model"


class ProxmoxVm:
    """One of the stack's machines on its node. This object also serves as its `VmConfig`."""

    process = None

    def __init__(self, connection: Connection, machine: Machine) -> None:
        self.connection = connection
        self.machine = machine
        self.snapshots = ProxmoxSnapshots(connection, machine)
        self.agent = ProxmoxAgent(connection, machine)
        self.config = self

    @readings.shared()
    def power(self) -> Power:
        return vm.power() if (vm := self._find()) else Power.ABSENT

    @readings.shared()
    def start(self) -> None:
        vm = self._require()
        vm.reconnect_link()
        vm.start()

    @readings.shared()
    def stop(self, *, graceful: bool) -> None:
        if vm := self._find():
            vm.stop(graceful=graceful)

    @readings.shared()
    def needs_restart(self) -> bool:
        vm = self._find()
        return vm is not None and vm.power() is Power.RUNNING and (vm.has_pending_changes() or vm.is_link_cut())

    @readings.shared()
    def image(self) -> str | None:
        return tags.recipe_of(vm.tags()) if (vm := self.connection.node.own_vm(self.machine.id)) else None

    def disk_stamp(self) -> str | None:
        # The disk changes only if the VM runs, and each start adds a task. Sys.Audit lets us list every user's tasks.
        tasks = self.connection.api.get(f"{self.connection.node.path}/tasks", source="all", vmid=self.machine.id)
        return " ".join(sorted(task["upid"] for task in tasks)) or None

    @readings.shared()
    def read_firewall(self) -> Readback:
        node, bridges = self.connection.node, self.connection.bridges
        vm = node.vm_of(self.machine)
        status, current = self.connection.datacenter.status(), vm.config(current=True)
        settings = drift.compare(self.machine, node.tag, current, vm.config())
        faults = [*status.faults, *settings.faults]
        if bridge := self.machine.first_hop.inner_bridge:
            faults += [*bridges.faults(bridge), *bridges.foreign_guests(bridge)]
        if hardware.has_link_down(current) and vm.power() is Power.RUNNING:
            faults.append("its link is cut")
        return Readback(
            vm.firewall.text(),
            list(dict.fromkeys(faults)),
            outside=[*settings.outside, *vm.ha_faults()],
            sizes=settings.sizes,
            size=drift.describe_size(current),
            unmodelled=_NFTABLES_CAVEAT if status.uses_nftables else None,
        )

    @readings.shared()
    def why_unfiltered(self) -> str | None:
        if outages := self.connection.datacenter.status().outages:
            return outages[0]
        vm = self._require()
        if tags.UNUSED in vm.tags():
            return "it was started by hand, before the node was known to have applied its rules"
        if reasons := hardware.unfiltered_nics(self.machine, vm.config(current=True)):
            return next(iter(reasons.values()))
        options = vm.firewall.options()
        if str(options.get("enable")) != "1":
            return "its firewall is switched off"
        return None if options.get("policy_out") in ("DROP", "REJECT") else "its firewall's output policy is ACCEPT"

    def cut_link(self) -> bool:
        return self._require().cut_link()

    def ssh_proxy(self) -> list[str] | None:
        return jump.command(self.machine.address) if (jump := self.connection.route.jump) else None

    def own_source(self) -> IPv4Address | None:
        return self.connection.route.source(self.machine.first_hop.address)

    def console_hint(self) -> str:
        return f"see the console of VM {self.machine.id} at {self.connection.spec.endpoint}"

    @readings.shared()
    def await_unlock(self) -> None:
        self._require().await_unlock()

    def restore_hardware(self) -> None:
        with self._require().unlocked() as vm:
            wanted = hardware.settings(self.machine)
            del wanted["cpu"], wanted["boot"]  # Left to `repair`: they depend on the Proxmox version and the drives.
            if extra := [key for key in hardware.configured_nics(vm.config()) if key not in wanted]:
                wanted["delete"] = ",".join(extra)
            vm.configure(**wanted)
            repair.repair(vm, self.connection.node.tag)
            if vm.disk_size() < self.machine.disk:
                vm.grow_disk(self.machine.disk)

    @readings.shared()
    def require_removable(self) -> None:
        if vm := self._find():
            removal.require_removable(vm)

    def _find(self) -> NodeVm | None:
        return self.connection.node.find(self.machine.id)

    def _require(self) -> NodeVm:
        return self.connection.node.require(self.machine)
