"""VM directories that were left behind when their project's state moved to another file system.

A running VM's open disk cannot be moved across file systems. So its directory stays in a holding directory in the
project, the state directory links to it, and it is moved once the VM has stopped.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from agentvm import files, pidfile, progress
from agentvm.project.registry import LINK

HOLDING_DIRECTORY = f"{LINK}-open-disks"
# The name of the state directory's symlink into the holding directory. Each VM's symlink goes through it, so it is the
# only one to repair when the project moves.
_HOLDING_LINK = "open-disks"


def create_holding_directory(root: Path) -> Path:
    """Create the directory where VMs wait to be moved. Return the path in it to which `.agentvm` is to be renamed.

    The holding directory is made to look like a git repository, because `git clean -xdf` does not delete those.
    """
    for name in ("objects", "refs"):
        (root / HOLDING_DIRECTORY / ".git" / name).mkdir(parents=True, exist_ok=True)
    files.write(root / HOLDING_DIRECTORY / ".git" / "HEAD", "ref: refs/heads/main\n")
    return root / HOLDING_DIRECTORY / LINK


def link_vms(state: Path, root: Path, vms: Iterable[Path]) -> None:
    """For each relative path in `vms`, create a link in `state` to the VM's directory, which stays in the project."""
    (state / _HOLDING_LINK).symlink_to(root / HOLDING_DIRECTORY / LINK)
    for vm in vms:
        (state / vm).symlink_to(Path("../../..", _HOLDING_LINK, vm))


def update_link(state: Path, root: Path) -> None:
    """After a project moves to `root`, repair the link from `state` to the VM directories left in the project."""
    if (link := state / _HOLDING_LINK).is_symlink() and not link.exists():
        files.link(link, root / HOLDING_DIRECTORY / LINK)


def move_if_stopped(vm: Path) -> None:
    """Move a stopped VM's directory from the project to the state directory. The caller must keep the VM stopped."""
    if _is_left_behind(vm) and vm.exists() and not pidfile.read(vm / "qemu.pid"):
        progress.say(f"Moving {vm.name}'s disk to {vm.parent}.")
        try:
            files.remove(staged := _staging_path(vm))
            with files.new_directory(staged) as draft:
                for path in vm.iterdir():
                    files.copy(path, draft / path.name)
        except OSError as error:
            progress.say(f"warning: it stays in {vm.resolve()} until its next stop: {error.strerror}")
            return
        vm.unlink()
        finish_move(vm)
    clean_up(vm.parents[3])


def finish_move(vm: Path) -> None:
    """Finish a VM's move if it is half done: the link at `vm` is deleted, but the copy is not yet in its place."""
    if not os.path.lexists(vm):
        with suppress(FileNotFoundError):
            _staging_path(vm).rename(vm)


def discard(vm: Path) -> None:
    """Delete a VM's directory if it is still in the project, waiting to be moved to the state directory."""
    if _is_left_behind(vm):
        files.remove(_staging_path(vm))
        vm.unlink()
        clean_up(vm.parents[3])


def clean_up(state: Path) -> None:
    """Delete everything in the holding directory except VMs still to be moved. If none remain, delete it entirely."""
    if not (link := state / _HOLDING_LINK).is_symlink():
        return
    with FileLock(state / f"{_HOLDING_LINK}.lock"), suppress(FileNotFoundError):
        # A link with any other target was not made by agentvm, so do not delete what it points to.
        if (old := link.readlink()).parts[-2:] != (HOLDING_DIRECTORY, LINK):
            return
        for staged in state.glob("stacks/*/arriving/*"):
            if staged.suffix != ".partial":
                finish_move(staged.parents[1] / "vms" / staged.name)
        if left_behind := [old / vm.relative_to(state) for vm in state.glob("stacks/*/vms/*") if _is_left_behind(vm)]:
            _delete_except(old, left_behind)
        else:
            files.remove(old.parent)
            link.unlink()
    if not link.is_symlink():
        (state / f"{_HOLDING_LINK}.lock").unlink(missing_ok=True)


def _delete_except(directory: Path, kept: list[Path]) -> None:
    for path in set(directory.iterdir()) - set(kept):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        else:
            _delete_except(path, kept)
            with suppress(OSError):  # The directory is not empty if it contains a kept path.
                path.rmdir()


def _is_left_behind(vm: Path) -> bool:
    return vm.is_symlink() and _HOLDING_LINK in vm.readlink().parts


def _staging_path(vm: Path) -> Path:
    return vm.parents[1] / "arriving" / vm.name
