"""A guest's link: whether any firewall is on it, and pulling its cable."""

import re

from agentvm.hosts.proxmox import hardware, tags
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.spec import Machine

_DOWN = "link_down"


def why_unfiltered(vm: NodeVm, machine: Machine) -> str | None:
    """Of a VM that is running."""
    if tags.UNUSED in vm.tags():
        return "it was started by hand, before the node was known to have applied its rules"
    for key, nic in _nics(vm).items():
        if key not in hardware.nics(machine):
            return f"{key} is not in the stack"
        if nic.get("firewall") != "1":
            return f"{key} has its firewall switched off"
    options = vm.firewall.options()
    if str(options.get("enable")) != "1":
        return "its firewall is switched off"
    return None if options.get("policy_out") in ("DROP", "REJECT") else "its firewall's output policy is ACCEPT"


def is_cut(vm: NodeVm) -> bool:
    return any(nic.get(_DOWN) == "1" for nic in _nics(vm).values())


def cut(vm: NodeVm) -> bool:
    """QEMU drops the frames, so nothing in the guest can undo it. False if there was nothing left to cut."""
    connected = {key: nic | {_DOWN: "1"} for key, nic in _nics(vm).items() if nic.get(_DOWN) != "1"}
    _write(vm, connected)
    return bool(connected)


def reconnect(vm: NodeVm) -> None:
    """Of a VM that is stopped."""
    cut = {key: nic for key, nic in _nics(vm).items() if _DOWN in nic}
    _write(vm, {key: {name: nic[name] for name in nic if name != _DOWN} for key, nic in cut.items()})


def _nics(vm: NodeVm) -> dict[str, dict[str, str]]:
    config = vm.config(current=True)
    return {key: hardware.properties(value) for key, value in config.items() if re.fullmatch(r"net\d+", key)}


def _write(vm: NodeVm, nics: dict[str, dict[str, str]]) -> None:
    if nics:
        vm.configure(**{key: hardware.spelt(nic) for key, nic in nics.items()})
