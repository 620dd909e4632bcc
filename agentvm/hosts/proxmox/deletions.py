"""Reporting what the plugin left behind when it deleted a VM."""

from agentvm import files
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.project import StackFiles

_DELETION_MARK = "deleting-"  # The prefix of a file that records a VM which the plugin is about to delete.


def expect(stack: StackFiles, vm: NodeVm) -> None:
    """Record that the plugin is about to delete this VM, so that a later step can report on the deletion."""
    files.write(stack.private(f"{_DELETION_MARK}{vm.id}-{vm.uuid()}"), b"")


def report_deletions(stack: StackFiles, node: Node) -> None:
    """Print the task warnings of each recorded deletion, once. The plugin sends them only to Pulumi's debug log."""
    for mark in sorted(stack.private().glob(f"{_DELETION_MARK}*")):
        vmid, _, uuid = mark.name.removeprefix(_DELETION_MARK).partition("-")
        config = node.vm(int(vmid)).config()
        is_gone = uuid not in str(config.get("smbios1")) and config.get("lock") != "destroyed"
        if is_gone and files.take_mark(mark):
            listed = node.api.get(f"{node.path}/tasks", source="all", typefilter="qmdestroy", vmid=vmid)
            tasks = [task for task in listed if task["type"] == "qmdestroy"]
            if last := max(tasks, key=lambda task: (task["starttime"], task["pstart"]), default=None):
                node.api.print_task_warnings(last["upid"], str(last.get("status")))
