"""A VM's guest agent, by way of the node. Its replies are the guest's word."""

from typing import Any

from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox import privileges
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.node_vm import NodeVm


class Agent:
    def __init__(self, vm: NodeVm) -> None:
        self._vm = vm

    def run(self, program: str, stdin: str) -> object:
        return self._ask("POST", "exec", command=[program], **{"input-data": stdin})

    def outcome(self, pid: int) -> object:
        return self._ask("GET", "exec-status", pid=pid)

    def is_frozen(self) -> bool | None:
        """None where it does not say."""
        try:
            reply = self._ask("POST", "fsfreeze-status")
        except UnreachableError:
            return None
        return reply == {"result": "frozen"} if reply in ({"result": "frozen"}, {"result": "thawed"}) else None

    def _ask(self, method: str, command: str, /, **params: Any) -> object:
        api, vmid = self._vm.api, self._vm.id
        try:
            return api.relay(method, f"{self._vm.path}/agent/{command}", **params)
        except ApiError as error:
            if error.status == 403:
                raise UnreachableError(error.cause, privileges.rescue_remedy(api, vmid)) from None
            if error.status == 401:
                raise
            raise UnreachableError(
                f"the guest agent of VM {vmid} failed at {command}: {error.reason}",
                f"see the console of VM {vmid} at {api.endpoint}",
            ) from None
