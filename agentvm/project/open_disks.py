"""Machines that ran while their project's state moved to another file system. An open disk cannot follow it there.

Each waits in a shelter in the project, with a link to it in the state directory, and is brought in once it has stopped.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from agentvm import files, pidfile, progress
from agentvm.project.registry import LINK

SHELTER = f"{LINK}-open-disks"
_WAY_THERE = "open-disks"  # The one link that names the project, which may itself move.


def make_shelter(root: Path) -> Path:
    """Return the place for the old directory. `git clean -xdf` spares a repository, so the shelter looks like one."""
    for name in ("objects", "refs"):
        (root / SHELTER / ".git" / name).mkdir(parents=True, exist_ok=True)
    files.write(root / SHELTER / ".git" / "HEAD", "ref: refs/heads/main\n")
    return root / SHELTER / LINK


def leave_behind(state: Path, root: Path, vms: Iterable[Path]) -> None:
    """`vms` are relative to the state directory."""
    (state / _WAY_THERE).symlink_to(root / SHELTER / LINK)
    for vm in vms:
        (state / vm).symlink_to(Path("../../..", _WAY_THERE, vm))


def follow(state: Path, root: Path) -> None:
    if (way := state / _WAY_THERE).is_symlink() and not way.exists():
        files.link(way, root / SHELTER / LINK)


def bring_in(vm: Path) -> None:
    """Move the machine if it waits and has stopped. The caller sees to it that nobody starts it meanwhile."""
    if _waits(vm) and vm.exists() and not pidfile.read(vm / "qemu.pid"):
        progress.say(f"Moving {vm.name}'s disk to {vm.parent}.")
        try:
            files.remove(arrival := _arrival(vm))
            with files.new_directory(arrival) as draft:
                for path in vm.iterdir():
                    files.copy(path, draft / path.name)
        except OSError as error:
            progress.say(f"warning: it stays in {vm.resolve()} until its next stop: {error.strerror}")
            return
        vm.unlink()
        finish_arrival(vm)
    tidy(vm.parents[3])


def finish_arrival(vm: Path) -> None:
    """No one step can put a directory in the place of a link, so whoever looks in between takes the second."""
    if not os.path.lexists(vm):
        with suppress(FileNotFoundError):
            _arrival(vm).rename(vm)


def discard(vm: Path) -> None:
    """Delete the machine if it waits."""
    if _waits(vm):
        files.remove(_arrival(vm))
        vm.unlink()
        tidy(vm.parents[3])


def tidy(state: Path) -> None:
    """Delete all that is in the shelter but the machines that still wait, and with the last of them the shelter."""
    if not (way := state / _WAY_THERE).is_symlink():
        return
    with FileLock(state / f"{_WAY_THERE}.lock"), suppress(FileNotFoundError):
        if (old := way.readlink()).parts[-2:] != (SHELTER, LINK):  # Not a link of ours, so nothing of ours to delete.
            return
        for arrival in state.glob("stacks/*/arriving/*"):
            if arrival.suffix != ".partial":
                finish_arrival(arrival.parents[1] / "vms" / arrival.name)
        if waiting := [old / vm.relative_to(state) for vm in state.glob("stacks/*/vms/*") if _waits(vm)]:
            _delete_around(old, waiting)
        else:
            files.remove(old.parent)
            way.unlink()
    if not way.is_symlink():
        (state / f"{_WAY_THERE}.lock").unlink(missing_ok=True)


def _delete_around(directory: Path, kept: list[Path]) -> None:
    for path in set(directory.iterdir()) - set(kept):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        else:
            _delete_around(path, kept)
            with suppress(OSError):  # It is on the way to one that is kept.
                path.rmdir()


def _waits(vm: Path) -> bool:
    return vm.is_symlink() and _WAY_THERE in vm.readlink().parts


def _arrival(vm: Path) -> Path:
    return vm.parents[1] / "arriving" / vm.name
