"""Calls to a VM's QEMU guest agent, relayed by the node. The guest writes the replies, so they are untrusted."""

from dataclasses import dataclass
from typing import Any

from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.spec import Machine


@dataclass(frozen=True)
class ProxmoxAgent:
    connection: Connection
    machine: Machine

    def run(self, program: str, stdin: str) -> object:
        vm = self.connection.node.require(self.machine)
        return _call(vm, "POST", "exec", command=[program], **{"input-data": stdin})

    def exec_status(self, pid: int) -> object:
        return _call(self.connection.node.vm_of(self.machine), "GET", "exec-status", pid=pid)


def is_frozen(vm: NodeVm) -> bool | None:
    """Return whether the guest's file system is frozen, or None if the guest agent gives no valid reply."""
    try:
        reply = _call(vm, "POST", "fsfreeze-status")
    except UnreachableError:
        return None
    return reply == {"result": "frozen"} if reply in ({"result": "frozen"}, {"result": "thawed"}) else None


def _call(vm: NodeVm, method: str, command: str, /, **params: Any) -> object:
    try:
        return vm.api.call_guest_agent(method, f"{vm.path}/agent/{command}", **params)
    except ApiError as error:
        if error.status == 403:
            raise UnreachableError(error.cause, privileges.rescue_remedy(vm.api, vm.id)) from None
        if error.status == 401:
            raise
        raise UnreachableError(
            f"the guest agent of VM {vm.id} failed at {command}: {error.reason}",
            f"see the console of VM {vm.id} at {vm.api.endpoint}",
        ) from None
