"""Starting and stopping, and the guest agent."""

import dataclasses
import time

from fakepve import TaskError
from fakepve.qemu import drives_of, volume_ref
from fakepve.routing import die

from tests.support.pve.core import Core, between_requests, is_on, properties
from tests.support.pve.firewall import is_trusted
from tests.support.pve.vm_privileges import is_nic, refuse_root_options


@dataclasses.dataclass(frozen=True)
class PowerEvent:
    time: float
    vmid: int
    event: str  # "start" or "stop"
    # Whether the VM's whole stored firewall, rules and sets included, was in force.
    settled: bool


def has_agent(vm):
    setting = str(vm.config.get("agent", 0))
    return is_on(properties(setting).get("enabled", setting.split(",")[0]))


class Power(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.power_events = []
        self._runs = {}

    @between_requests
    def power_off(self, vmid):
        """Stop the VM as if the guest had shut itself down, with no request and no task."""
        self._halt(self.vm(vmid))

    @between_requests
    def reboot_node(self, node=None):
        node = node or self.node
        vms = [vm for vm in self.vms if vm.node == node]
        for vm in vms:
            self._halt(vm)
        self._apply_network(node)
        self._flush_firewall(vms)
        self._enter_node(node)
        for vm in vms:
            if is_on(vm.config.get("onboot")) and not vm.template and not vm.lock and not self._missing_device(vm):
                self._boot(vm)

    def _halt(self, vm):
        vm.status = vm.qmpstatus = "stopped"
        self._observe()

    def _missing_device(self, vm):
        config = {key: value for key, value in (vm.config | vm.pending).items() if value is not None}
        for _, volume, _ in drives_of(config):
            if volume_ref(volume)[0] and self._qm_volume(volume) is None:
                return f"volume '{volume}' does not exist"
        for bridge in (properties(value).get("bridge") for key, value in config.items() if is_nic(key)):
            if bridge and bridge not in self.hosts[vm.node].interfaces:
                return f"bridge '{bridge}' does not exist"
        return None

    def _boot(self, vm):
        if vm.template:
            raise TaskError("you can't start a vm if it's a template")
        self._check_lock(vm)
        if vm.status == "running":
            raise TaskError(f"VM {vm.vmid} already running")
        if problem := vm.start_error or self._missing_device(vm):
            raise TaskError(problem)
        vm.apply_pending()
        vm.status = vm.qmpstatus = "running"
        vm.started_at = time.time()
        self._observe()

    async def _status_action(self, request):
        async def act(v, user):
            refuse_root_options(v, user)
            self.need_quorum()
            action = getattr(self, f"_do_{request.match_info['action']}")
            return await action(self.find(v["node"], v["vmid"]), user, v)

        return await self._checked(request, act)

    async def _do_start(self, vm, user, p):
        if vm.ha_managed:
            return await self._queue_for_ha(vm, user, "started")
        return await self._run_task(vm.node, "qmstart", vm.vmid, user, lambda: self._boot(vm), vm=vm)

    async def _do_stop(self, vm, user, p):
        return await self._stop_task(vm, "qmstop", user, gently=False)

    async def _do_shutdown(self, vm, user, p):
        return await self._stop_task(vm, "qmshutdown", user, gently=not p.get("forceStop"))

    async def _do_reboot(self, vm, user, p):
        self._need_running(vm)
        with self._around_task(after=lambda: self._boot(vm)):
            return await self._stop_task(vm, "qmreboot", user, gently=True)

    async def _stop_task(self, vm, kind, user, gently):
        if vm.ha_managed:
            return await self._queue_for_ha(vm, user, "stopped")

        def work():
            # Stopping a stopped VM succeeds, and a lock shows in the task, not in the reply.
            if vm.status == "running":
                self._check_lock(vm)
                if gently and not vm.acpi:
                    raise TaskError("VM quit/powerdown failed - got timeout")
                self._halt(vm)
                vm.apply_pending()

        return await self._run_task(vm.node, kind, vm.vmid, user, work, vm=vm)

    async def _agent_call(self, match, values):
        vm = self.find(values["node"], values["vmid"])
        if not has_agent(vm):
            raise die("No QEMU guest agent configured")
        if vm.status != "running":
            raise die(f"VM {vm.vmid} is not running")
        command = match.template.rpartition("/")[2]
        answer = await super()._agent_call(match, values)
        if command == "shutdown":
            self._halt(vm)
        return answer

    def _observe(self):
        super()._observe()
        for vm in [*self.vms, *self._runs]:
            if vm in self._runs and (vm.status != "running" or vm not in self.vms):
                del self._runs[vm]
                vm.agent_frozen = False
                self._record_power_event(vm, "stop")
            if vm not in self._runs and vm.status == "running" and vm in self.vms:
                self._runs[vm] = vm.started_at
                if has_agent(vm) and vm.agent is None:
                    vm.agent = {}
                self._record_power_event(vm, "start")

    def _record_power_event(self, vm, event):
        if is_trusted(vm):
            return
        history = self.firewall_history.get(vm.vmid)
        settled = bool(history) and self.in_force(vm.vmid) is history[-1]
        self.power_events.append(PowerEvent(time.monotonic(), vm.vmid, event, settled))
