"""Moving a `.agentvm` directory to the user's state directory, while its guests run.

A guest's processes know their files by descriptor or from their working directory, so a rename does not disturb them.
Until the directory is swapped for the link it is the only truth, and every step after that can be repeated.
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

_REPOS = f"/{LINK}/repos/"


def move(root: Path, state: Path, inode: int) -> None:
    """Do nothing if the directory with that inode has moved already."""
    old = root / LINK
    if not has_directory(root) or old.stat().st_ino != inode:
        return
    progress.say(f"Moving {old} to {state}, out of reach of `git clean`. A link takes its place.")
    old.chmod(0o700)
    _anchor_links(old)
    if not state.is_symlink():
        files.remove(state)  # It is a copy that an interrupted command made.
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
        with ExitStack() as held, files.needing_room():
            _hold_stacks(old, held)
            _copy(root, state)
            _swap_for_link(old, open_disks.make_shelter(root), state)


def finish(root: Path, state: Path) -> None:
    vms = sorted(state.glob("stacks/*/vms/*"))
    shared.follow(root, [(root / LINK / vm.relative_to(state), vm) for vm in vms])
    for page in (*state.glob("stacks/*/code/*/*.json"), *state.glob("stacks/*/runs/*/record.json")):
        _follow_repository(page, state)
    for vm in vms:
        open_disks.bring_in(vm)
    open_disks.tidy(state)


def _swap_for_link(old: Path, destination: Path, state: Path) -> None:
    """In one step where that can be done: a plain `pulumi` may be writing its state through that name."""
    destination.unlink(missing_ok=True)
    destination.symlink_to(state)
    if not syscalls.exchange(old, destination):
        destination.unlink()
        old.rename(destination)
        old.symlink_to(state)


def _anchor_links(old: Path) -> None:
    """A relative link that the user made, to another disk say, would lead nowhere from the new place."""
    for link in filter(Path.is_symlink, list(old.rglob("*"))):
        if not link.readlink().is_absolute() and not (target := link.resolve()).is_relative_to(old):
            files.link(link, target)


def _hold_stacks(old: Path, held: ExitStack) -> None:
    """What a command wrote while its files were being copied would be lost."""
    for lock in old.glob("stacks/*/command.lock"):
        try:
            held.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise FailedError(f"another agentvm command is changing {lock.parent.name}", "wait for it") from None


def _copy(root: Path, state: Path) -> None:
    """Copy all but the machines, which get links to where they are."""
    old = root / LINK
    vms = [vm for vm in old.glob("stacks/*/vms/*") if vm.is_dir() and vm.resolve() == vm]
    with files.new_directory(state) as draft:
        # Pulumi's state comes last, which leaves a plain `pulumi` next to no time to change it.
        for name in sorted((path.name for path in old.iterdir()), key=lambda name: name == "state"):
            files.copy(old / name, draft / name, leave_out=vms)
        draft.chmod(0o700)
        open_disks.leave_behind(draft, root, [vm.relative_to(old) for vm in vms])


def _follow_repository(page: Path, state: Path) -> None:
    """A ledger's page and a run's record name the repository that a URL's work was pulled into."""
    with suppress(ValueError, LookupError, TypeError):  # Whoever reads a damaged one says so.
        stored = json.loads(page.read_bytes())
        holder, key = (stored, "store") if "store" in stored else (stored["checkout"], "repository")
        if (name := str(holder[key]).partition(_REPOS)[2]) and (state / "repos" / name).exists():
            holder[key], before = str(state / "repos" / name), page.stat()
            files.write(page, json.dumps(stored))
            os.utime(page, ns=(before.st_atime_ns, before.st_mtime_ns))  # A ledger orders its pages by this.
