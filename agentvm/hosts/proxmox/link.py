"""The state of a guest's network link."""

from agentvm.hosts.proxmox.node_vm import NodeVm


def is_cut(vm: NodeVm) -> bool:
    return vm.is_link_cut()
