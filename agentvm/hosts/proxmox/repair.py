"""Putting a VM's configuration right, as far as that loses nothing and the token is allowed to."""

import shlex

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import drift, drives, hardware, origin
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.node_vm import NodeVm


def needs(vm: NodeVm) -> list[str]:
    """Return what `repair` would change, or refuse."""
    config = vm.config()
    found = [difference.text for difference in drift.of_any_vm(config)] + vm.ha_faults()
    if hardware.is_backed_up(config):
        found.append(f"{hardware.DISK} is included in backups")
    if not _has_own_disk(vm):
        found.append(f"{hardware.DISK} is not the VM's own disk")
    return list(dict.fromkeys(found))


def repair(vm: NodeVm, owner_tag: str) -> None:
    """A running VM keeps some of what it had until it restarts. No disk is ever deleted here."""
    refuse_ha(vm)
    if not _has_own_disk(vm):
        vm.stop(graceful=True)
        raise FailedError(
            f"VM {vm.id} does not have its own disk as {hardware.DISK}, and stays off",
            "attach that disk again under the VM's Hardware, or remove the VM in Proxmox; then run `agentvm up`",
        )
    vm.keep_out_of_backups()
    config = vm.config()
    refusals = [(each, error) for each in drift.of_any_vm(config) if (error := _put_right(vm, each, config))]
    if refusals:
        raise _refusal(vm, refusals)
    if not config.get("description") and config.get("lock") != "suspended":
        vm.configure(description=origin.note(owner_tag, vm.id))


def refuse_ha(vm: NodeVm) -> None:
    if faults := vm.ha_faults():
        raise FailedError(f"VM {vm.id}: {faults[0]}", f"run `ha-manager remove vm:{vm.id}` on the node, and try again")


def _has_own_disk(vm: NodeVm) -> bool:
    disk = drives.volume(vm.config().get(hardware.DISK, ""))
    return bool(disk) and not drives.belongs_elsewhere(disk, vm.id)


def _put_right(vm: NodeVm, difference: drift.Difference, config: drift.Config) -> ApiError | None:
    key, disk = difference.key, drives.added(config).get(difference.key)
    if disk:
        vm.stop(graceful=True)  # The guest may have it mounted, and Proxmox would pull it out at once.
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


def _refusal(vm: NodeVm, refusals: list[tuple[drift.Difference, ApiError]]) -> FailedError:
    """Only root@pam may change some settings. A guest that they give something to is not left running."""
    differences = [difference for difference, _ in refusals]
    if stays_off := any(difference.needs_restart for difference in differences):
        vm.stop(graceful=True)
    command = ["qm", "set", str(vm.id)]
    if spare := [difference.key for difference in differences if difference.wanted is None]:
        command += ["--delete", ",".join(spare)]
    command += [word for each in differences if each.wanted for word in (f"--{each.key}", each.wanted)]
    return FailedError(
        f"VM {vm.id} {'stays off' if stays_off else 'was not put right'}: "
        f"{'; '.join(difference.text for difference in differences)}. Proxmox says: {refusals[0][1].reason}",
        f"run `{shlex.join(command)}` on the node, then `agentvm up`",
    )
