"""Repairing drift in a VM's configuration, where the repair loses no data and the API token may make it."""

import shlex

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import drift, hardware, origin
from agentvm.hosts.proxmox.api import ApiError, Entry
from agentvm.hosts.proxmox.node_vm import NodeVm


def needed_repairs(vm: NodeVm) -> list[str]:
    """Describe each difference that `repair` would correct or raise an error for."""
    config = vm.config()
    found = [difference.text for difference in drift.common_differences(config)] + vm.ha_faults()
    if hardware.is_backed_up(config):
        found.append(f"{hardware.DISK} is included in backups")
    if not _has_own_disk(vm):
        found.append(f"{hardware.DISK} is not the VM's own disk")
    return list(dict.fromkeys(found))


def repair(vm: NodeVm, owner_tag: str) -> None:
    """Correct the VM's configuration. No disk is deleted, and some changes take effect only after a restart."""
    refuse_ha(vm)
    if not _has_own_disk(vm):
        vm.stop(graceful=True)
        raise FailedError(
            f"VM {vm.id} does not have its own disk as {hardware.DISK}, and stays off",
            "attach that disk again under the VM's Hardware, or remove the VM in Proxmox; then run `agentvm up`",
        )
    vm.keep_out_of_backups()
    config = vm.config()
    differences = drift.common_differences(config)
    refusals = [(each, error) for each in differences if (error := _try_to_correct(vm, each, config))]
    if refusals:
        raise _needs_root_error(vm, refusals)
    if not config.get("description") and config.get("lock") != "suspended":
        vm.configure(description=origin.note(owner_tag, vm.id))


def refuse_ha(vm: NodeVm) -> None:
    if faults := vm.ha_faults():
        raise FailedError(f"VM {vm.id}: {faults[0]}", f"run `ha-manager remove vm:{vm.id}` on the node, and try again")


def _has_own_disk(vm: NodeVm) -> bool:
    disk = hardware.volume_of(vm.config().get(hardware.DISK, ""))
    return bool(disk) and not hardware.belongs_elsewhere(disk, vm.id)


def _try_to_correct(vm: NodeVm, difference: drift.Difference, config: Entry) -> ApiError | None:
    """Correct one setting. Return the error if Proxmox refuses."""
    key, disk = difference.key, hardware.added_disks(config).get(difference.key)
    if disk:
        vm.stop(graceful=True)  # The guest may have the disk mounted, and Proxmox would detach it at once.
    try:
        if difference.wanted is None:
            vm.configure(delete=key)
        else:
            vm.configure(**{key: difference.wanted})
    except ApiError as error:
        return error
    if disk:
        progress.say(f"Detached {disk} from VM {vm.id}, since the stack does not declare it. Its data is kept.")
    return None


def _needs_root_error(vm: NodeVm, refusals: list[tuple[drift.Difference, ApiError]]) -> FailedError:
    """Return an error with the command that root must run to fix the settings. Stop the VM if a fix needs a restart."""
    differences = [difference for difference, _ in refusals]
    if stays_off := any(difference.needs_restart for difference in differences):
        vm.stop(graceful=True)
    command = ["qm", "set", str(vm.id)]
    if extra := [difference.key for difference in differences if difference.wanted is None]:
        command += ["--delete", ",".join(extra)]
    command += [word for each in differences if each.wanted for word in (f"--{each.key}", each.wanted)]
    return FailedError(
        f"VM {vm.id} {'stays off' if stays_off else 'was not repaired'}: "
        f"{'; '.join(difference.text for difference in differences)}. Proxmox says: {refusals[0][1].reason}",
        f"run `{shlex.join(command)}` on the node, then `agentvm up`",
    )
