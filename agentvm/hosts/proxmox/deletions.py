"""Saying what the plugin's deletion of a VM left behind. Its own warnings go only to Pulumi's debug log.

The last step before a deletion leaves a mark, and whichever step comes after it reads the node's task.
"""

from agentvm import files
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.project import StackFiles

_MARK = "deleting-"


def expect(stack: StackFiles, vm: NodeVm) -> None:
    files.write(stack.private(f"{_MARK}{vm.id}-{vm.uuid()}"), b"")


def report(stack: StackFiles, node: Node) -> None:
    for mark in sorted(stack.private().glob(f"{_MARK}*")):
        vmid, _, uuid = mark.name.removeprefix(_MARK).partition("-")
        config = node.vm(int(vmid)).config()
        is_gone = uuid not in str(config.get("smbios1")) and config.get("lock") != "destroyed"
        if is_gone and files.take_mark(mark):
            listed = node.api.get(f"{node.path}/tasks", source="all", typefilter="qmdestroy", vmid=vmid)
            tasks = [task for task in listed if task["type"] == "qmdestroy"]
            if last := max(tasks, key=lambda task: (task["starttime"], task["pstart"]), default=None):
                node.api.say_warnings(last["upid"], str(last.get("status")))
