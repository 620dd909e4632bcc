"""Moving a `.agentvm` directory, which older releases kept in the project, to the registry, even while guests run.

Renaming the directory does not disturb a guest's processes, which hold it open. The move also survives a crash: the
old directory is the one in use until a link replaces it, and every later step can safely be repeated.
"""

import errno
import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agentvm import files, progress, syscalls
from agentvm.errors import FailedError
from agentvm.project import open_disks, shared
from agentvm.project.registry import LINK, has_directory

_OLD_REPOS_PATH = f"/{LINK}/repos/"


def move(root: Path, state: Path, inode: int) -> None:
    """Move `.agentvm` to `state`, leaving a link in its place. Do nothing if its inode is no longer `inode`."""
    old = root / LINK
    if not has_directory(root) or old.stat().st_ino != inode:
        return
    progress.say(f"Moving {old} to {state}, out of reach of `git clean`. A link takes its place.")
    old.chmod(0o700)
    # The user's relative links that point outside `old` would break in the move, so make them absolute.
    for link in filter(Path.is_symlink, list(old.rglob("*"))):
        if not link.readlink().is_absolute() and not (target := link.resolve()).is_relative_to(old):
            files.link(link, target)
    if not state.is_symlink():
        files.remove(state)  # Anything at `state` is an interrupted command's leftover copy.
    try:
        _swap_for_link(old, state, state)
    except OSError as error:
        if state.is_symlink():
            state.unlink()
        if error.errno == errno.EBUSY:
            fix = "mount it outside the project, and name that place to `agentvm adopt`"
            raise FailedError(f"{old} is a mount point, so it cannot become a link", fix) from None
        if error.errno != errno.EXDEV:
            raise
        with ExitStack() as locks, files.explain_full_disk():
            _lock_stacks(old, locks)
            _copy_except_vms(root, state)
            _swap_for_link(old, open_disks.create_holding_directory(root), state)


def finish(root: Path, state: Path) -> None:
    """Update records that still name the old `.agentvm` directory, and move stopped VMs' disks into `state`."""
    vms = sorted(state.glob("stacks/*/vms/*"))
    shared.update_paths(root, [(root / LINK / vm.relative_to(state), vm) for vm in vms])
    for record in (*state.glob("stacks/*/code/*/*.json"), *state.glob("stacks/*/runs/*/record.json")):
        _update_repository_path(record, state)
    for vm in vms:
        open_disks.move_if_stopped(vm)
    open_disks.clean_up(state)


def _swap_for_link(old: Path, destination: Path, state: Path) -> None:
    """Move `old` to `destination`, leaving a link to `state`. Try to do it atomically, as Pulumi may be writing."""
    destination.unlink(missing_ok=True)
    destination.symlink_to(state)
    if not syscalls.exchange(old, destination):
        destination.unlink()
        old.rename(destination)
        old.symlink_to(state)


def _lock_stacks(old: Path, locks: ExitStack) -> None:
    """Lock every stack, because anything that a command wrote to `old` while it is being copied would be lost."""
    for lock in old.glob("stacks/*/command.lock"):
        try:
            locks.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise FailedError(f"another agentvm command is changing {lock.parent.name}", "wait for it") from None


def _copy_except_vms(root: Path, state: Path) -> None:
    """Copy `.agentvm` to `state` on another file system. VM directories are not copied: `state` gets links to them."""
    old = root / LINK
    vms = [vm for vm in old.glob("stacks/*/vms/*") if vm.is_dir() and vm.resolve() == vm]
    with files.new_directory(state) as draft:
        # Copy Pulumi's state last, to minimize the time in which a running `pulumi` could change it.
        for name in sorted((path.name for path in old.iterdir()), key=lambda name: name == "state"):
            files.copy(old / name, draft / name, excluded=vms)
        draft.chmod(0o700)
        open_disks.link_vms(draft, root, [vm.relative_to(old) for vm in vms])


def _update_repository_path(record: Path, state: Path) -> None:
    """If a JSON record names a repository under the old `.agentvm/repos`, point it to `state`/repos instead."""
    with suppress(ValueError, LookupError, TypeError):  # A damaged record is reported later, by the code that uses it.
        stored = json.loads(record.read_bytes())
        section, key = (stored, "store") if "store" in stored else (stored["checkout"], "repository")
        if (name := str(section[key]).partition(_OLD_REPOS_PATH)[2]) and (state / "repos" / name).exists():
            section[key] = str(state / "repos" / name)
            before = record.stat()
            files.write(record, json.dumps(stored))
            os.utime(record, ns=(before.st_atime_ns, before.st_mtime_ns))  # Keep the mtime: records are sorted by it.
