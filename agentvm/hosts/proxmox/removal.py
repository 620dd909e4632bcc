"""Deleting a VM, after checking that the deletion can succeed and will destroy none of the user's own disks."""

import re
from contextlib import suppress

from agentvm import files, readings
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import hardware, storages
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.project import StackFiles

_DELETION_MARK = "deleting-"  # Starts the name of a file that marks a VM as about to be deleted by Pulumi.


def destroy(vm: NodeVm) -> None:
    """Delete the VM and its firewall. Proxmox's `purge` is not used, since it edits the admin's backup jobs."""
    require_removable(vm)
    vm.stop(graceful=False)
    vm.api.delete(vm.path)


@readings.shared()
def require_removable(vm: NodeVm) -> None:
    """Raise if deleting the VM would fail, or would delete a disk that the user added. Call before stopping the VM."""
    vm.await_unlock()
    config = vm.config()
    for each in (config, vm.config(current=True)):
        for key, volume in hardware.added_disks(each).items():
            if not hardware.belongs_elsewhere(volume, vm.id):
                raise _delete_error(
                    vm,
                    f"it has a disk that agentvm did not make, which would go with it: {volume} ({key})",
                    f"on the node, give the disk to another VM with `qm disk move {vm.id} {key} --target-vmid ID`, "
                    f"or delete it with `qm disk unlink {vm.id} --idlist {key} --force`",
                )
    if config.get("protection"):
        raise _delete_error(vm, "it is protected", f"run `qm set {vm.id} --protection 0` on the node")
    # Proxmox deletes a VM with HA or replication only by a purge, which also edits the admin's backup jobs.
    if any(resource["sid"] == f"vm:{vm.id}" for resource in vm.api.get("/cluster/ha/resources")):
        raise _delete_error(vm, "it is an HA resource", f"run `ha-manager remove vm:{vm.id}` on the node")
    for job in vm.api.get("/cluster/replication"):
        if int(job["guest"]) == vm.id:
            raise _delete_error(
                vm, "it is replicated", f"run `pvesr delete {job['id']}` on the node, and let that finish"
            )
    if config.get("template") and (clone := find_linked_clone(vm)):
        raise _delete_error(
            vm,
            f"VM {clone} is a linked clone of it, and needs its disk",
            f"give VM {clone} a disk of its own (Hardware > Disk Action > Move Storage), or replace it by a full clone",
        )


def refuse_purge(vm: NodeVm) -> None:
    """Raise if a backup job lists this VM. Call before Pulumi deletes the VM with `purge`, which edits such jobs."""
    for job in vm.api.get("/cluster/backup"):
        if str(vm.id) in re.findall(r"\d+", f"{job.get('vmid', '')} {job.get('exclude', '')}"):
            raise FailedError(
                f"VM {vm.id} was not deleted: Pulumi's state says to take its id out of the backup job {job['id']} too",
                "this once, run `agentvm up` or `agentvm down` in place of `pulumi`: they correct the state first",
            )


def find_linked_clone(template: NodeVm) -> int | None:
    """Return the VMID of a linked clone that needs the template's disk, or None. On LVM-thin, no clone needs it."""
    base = hardware.volume_of(template.config().get(hardware.DISK, ""))
    if not base:
        return None
    # One listing of the storage shows our own clones. It omits the disks of VMs that the token may not change.
    storage = base.partition(":")[0]
    with suppress(ApiError):
        for volume in template.volumes_on(storage):
            if volume["volid"].startswith(f"{base}/"):
                return int(volume["vmid"])
    settings = storages.settings(template.api).get(storage)
    is_local = settings and not settings.get("shared")  # Then no other node's VM can use the disk.
    for entry in template.api.get("/cluster/resources", type="vm"):
        if is_local and entry["node"] != template.node_name:
            continue
        with suppress(ApiError):  # Its node may be down. Skipping it is safe: Proxmox keeps a base disk that is in use.
            config = template.api.get(f"/nodes/{entry['node']}/{entry['id']}/config")
            if any(hardware.volume_of(value).startswith(f"{base}/") for value in config.values()):
                return int(entry["vmid"])
    return None


def _delete_error(vm: NodeVm, why: str, fix: str) -> FailedError:
    return FailedError(f"VM {vm.id} was not deleted: {why}", f"{fix}; then run this again")


def expect_deletion(stack: StackFiles, vmid: int, uuid: str) -> None:
    """Record that Pulumi is about to delete this VM, so that `report_deletions` can print the deletion's warnings."""
    files.write(stack.private(f"{_DELETION_MARK}{vmid}-{uuid}"), b"")


def report_deletions(stack: StackFiles, node: Node) -> None:
    """Print Proxmox's warnings, once, for each VM that Pulumi deleted. Pulumi puts them only in its debug log."""
    for mark in sorted(stack.private().glob(f"{_DELETION_MARK}*")):
        vmid, _, uuid = mark.name.removeprefix(_DELETION_MARK).partition("-")
        config = node.vm(int(vmid)).config()
        is_gone = uuid not in str(config.get("smbios1")) and config.get("lock") != "destroyed"
        if is_gone and files.delete_if_exists(mark):
            listed = node.api.get(f"{node.path}/tasks", source="all", typefilter="qmdestroy", vmid=vmid)
            tasks = [task for task in listed if task["type"] == "qmdestroy"]
            if last := max(tasks, key=lambda task: (task["starttime"], task["pstart"]), default=None):
                node.api.print_task_warnings(last["upid"], str(last.get("status")))
