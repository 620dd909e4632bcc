"""What stands in the way of deleting a VM. It is asked before the VM is stopped, or anything of it removed."""

import re
from contextlib import suppress

from agentvm.errors import FailedError
from agentvm.hosts.proxmox import drives, hardware
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.node_vm import NodeVm


def destroy(vm: NodeVm) -> None:
    """Delete the VM and its firewall. There is no purge, which would take its id out of the admin's backup jobs."""
    require_removable(vm)
    vm.stop(graceful=False)
    vm.api.delete(vm.path)


def require_removable(vm: NodeVm) -> None:
    vm.await_unlock()
    config = vm.config()
    for each in (config, vm.config(current=True)):
        for key, volume in drives.added(each).items():
            if not drives.belongs_elsewhere(volume, vm.id):
                raise _kept(
                    vm,
                    f"it has a disk that agentvm did not make, which would go with it: {volume} ({key})",
                    f"on the node, give the disk to another VM with `qm disk move {vm.id} {key} --target-vmid ID`, "
                    f"or delete it with `qm disk unlink {vm.id} --idlist {key} --force`",
                )
    if config.get("protection"):
        raise _kept(vm, "it is protected", f"run `qm set {vm.id} --protection 0` on the node")
    # Proxmox would remove these two only by a purge, which also edits the admin's backup jobs.
    if any(resource["sid"] == f"vm:{vm.id}" for resource in vm.api.get("/cluster/ha/resources")):
        raise _kept(vm, "it is an HA resource", f"run `ha-manager remove vm:{vm.id}` on the node")
    for job in vm.api.get("/cluster/replication"):
        if int(job["guest"]) == vm.id:
            raise _kept(vm, "it is replicated", f"run `pvesr delete {job['id']}` on the node, and let that finish")
    if config.get("template") and (clone := _linked_clone(vm)):
        raise _kept(
            vm,
            f"VM {clone} is a linked clone of it, and needs its disk",
            f"give VM {clone} a disk of its own (Hardware > Disk Action > Move Storage), or replace it by a full clone",
        )


def refuse_purge(vm: NodeVm) -> None:
    """For a VM that Pulumi's state says to purge, which would take its id out of every backup job."""
    for job in vm.api.get("/cluster/backup"):
        if str(vm.id) in re.findall(r"\d+", f"{job.get('vmid', '')} {job.get('exclude', '')}"):
            raise FailedError(
                f"VM {vm.id} was not deleted: Pulumi's state says to take its id out of the backup job {job['id']} too",
                "this once, run `agentvm up` or `agentvm down` in place of `pulumi`: they correct the state first",
            )


def _linked_clone(template: NodeVm) -> int | None:
    """A linked clone's volume is named after its base. On LVM-thin it is not, and there the base may go."""
    base = drives.volume(template.config().get(hardware.DISK, ""))
    for entry in template.api.get("/cluster/resources", type="vm") if base else []:
        with suppress(ApiError):  # Its node may be down. Proxmox itself never deletes a base that is in use.
            config = template.api.get(f"/nodes/{entry['node']}/{entry['id']}/config")
            if any(drives.volume(value).startswith(f"{base}/") for value in config.values()):
                return int(entry["vmid"])
    return None


def _kept(vm: NodeVm, why: str, fix: str) -> FailedError:
    return FailedError(f"VM {vm.id} was not deleted: {why}", f"{fix}; then run this again")
