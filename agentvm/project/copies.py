"""Detecting that a project with no state of its own is a copy, a clone or a replacement of another project.

Commands in such a project could act on the original's machines, so they are refused until the user runs `agentvm adopt`
or `agentvm separate`.
"""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentvm import pidfile, syscalls
from agentvm.errors import InputError
from agentvm.project import registry
from agentvm.project.registry import LINK, ProjectEntry

_SEPARATE_COMMAND = "`agentvm separate`"
_MAX_WRITE_NANOSECONDS = 5 * 10**9  # A file that agentvm wrote was last modified within this time of its creation.


@dataclass(frozen=True)
class Origin:
    """The existing state directory that a project seems to come from, and an error message with the user's choices."""

    cause: str
    fix: str
    state: Path  # `agentvm adopt` would take over this state directory.
    is_proved: bool = False  # True if the project surely owned or copied `state`. A mere git clone cannot fake this.


def find_origin(root: Path) -> Origin | None:
    """For a project that has no state directory yet, return what it seems to be a copy of, or None if it seems new."""
    if registry.has_directory(root):
        return _origin_of_real_directory(root)
    if linked := registry.linked_entry(root):
        return _origin_from_entry(linked, is_proved=linked.matches_link_in(root)) if linked.has_state else None
    if target := registry.link_target(root):
        return _origin_of_unknown_link(root, target)
    return _origin_by_salt_or_path(root)


def was_used_here(root: Path) -> bool:
    """Return whether the project's `.agentvm` directory was created on this computer, and holds secrets."""
    if not (registry.has_directory(root) and _was_created_by_agentvm(directory := root / LINK)):
        return False
    # After a move between disks, .gitignore looks copied. So also try the newest SSH config, which agentvm rewrites.
    latest = sorted(filter(Path.is_file, directory.glob("stacks/*/ssh/*config")), key=os.path.getmtime)[-1:]
    has_secrets = (directory / "passphrase").exists() or any(directory.glob("stacks/*/identity"))
    return has_secrets and any(map(_was_written_here, [directory / ".gitignore", *latest]))


def can_join(root: Path) -> bool:
    """Return whether any stack has a roster (a list of the computers that share it), which `agentvm join` needs."""
    return any((root / "stacks").glob("*.computers.json"))


def missing_state_error(state: Path) -> InputError:
    """Return the error for a state directory that no longer exists, naming any processes that still run in it."""
    cause = f"{state}, where this project's keys, state and disks were, is not there"
    fix = f"restore it from a backup; to begin anew without it, run {_SEPARATE_COMMAND}"
    if pids := " ".join(str(pid) for pid, place in pidfile.working_directories() if place.is_relative_to(state)):
        return InputError(f"{cause}, but processes still run in it", f"{fix}, and end them with `kill {pids}`")
    return InputError(cause, fix)


def _origin_from_entry(entry: ProjectEntry, *, is_proved: bool) -> Origin:
    if not entry.is_orphan:
        return _origin_for_copy(entry.state, Path(entry.root), is_proved=is_proved)
    return Origin(
        f"this project seems to follow the one that was at {entry.root}, whose keys and state are in {entry.state}",
        f"run `agentvm adopt` to go on with its machines here, or {_SEPARATE_COMMAND} to leave them and begin anew",
        entry.state,
        is_proved,
    )


def _origin_for_copy(state: Path, original: Path | None = None, *, is_proved: bool = True) -> Origin:
    original = original or (state.parent if state.name == LINK else state)
    return Origin(
        f"this project is a copy of {original}, which its machines belong to",
        f"work there; or run {_SEPARATE_COMMAND} to give this copy machines of its own, "
        "or `agentvm adopt` to take the original's over",
        state,
        is_proved,
    )


def _origin_by_salt_or_path(root: Path) -> Origin | None:
    """Find a registered project that shares an `encryptionsalt` with `root`, or that was at `root` and has machines."""
    salts = set(registry.salts_of(root))
    for entry in (each for each in registry.entries() if each.has_state):
        # Allow a clone if the original still exists and the clone can share its stacks through `agentvm join`.
        is_clone = bool(salts & set(entry.salts)) and (entry.is_orphan or not can_join(root))
        if is_clone or (entry.root == str(root) and entry.stacks_with_machines()):
            return _origin_from_entry(entry, is_proved=False)
    return None


def _origin_of_unknown_link(root: Path, target: Path) -> Origin:
    if not os.path.isdir(target):  # noqa: PTH112 - Path.is_dir raises if permission is denied.
        error = missing_state_error(target)
        return Origin(error.cause, error.fix, target)
    cause = f"{root / LINK} is a link to {target}, which is not a state directory in {registry.directory()}"
    fix = f"if those are this project's own keys and state, run `agentvm adopt`; if not, run {_SEPARATE_COMMAND}"
    if target.parts[-3:-1] == ("agentvm", "projects"):
        fix = f"set XDG_STATE_HOME to {target.parents[2]}, if it was that before; or else, {fix}"
    return Origin(cause, fix, target)


def _origin_of_real_directory(root: Path) -> Origin | None:
    """Find where the project's `.agentvm`, a real directory, was copied from. Return None if it is not a copy."""
    directory = root / LINK
    if not _was_created_by_agentvm(directory):
        return Origin(
            f"{directory} was not made by agentvm here, so others may know the keys and the passphrase in it",
            f"if it is your own backup, run `agentvm adopt`; if it came with the repository, run {_SEPARATE_COMMAND}",
            directory,
        )
    keys = _login_keys(directory)
    for entry in registry.entries():
        if entry.has_state and keys & _login_keys(entry.state):
            return _origin_from_entry(entry, is_proved=True)
    places = _working_directories(directory)
    if any(place.is_relative_to(directory) for place in places):
        return None
    if places:
        original = next((each for each in places[0].parents if each.name == LINK), places[0])
        return _origin_for_copy(original)
    for original in _paths_in_ssh_configs(directory) - {directory}:
        if keys & _login_keys(original) and not original.samefile(directory):
            return _origin_for_copy(original)
    return None


def _was_created_by_agentvm(directory: Path) -> bool:
    """Return whether the modes are agentvm's: 700, and 644 for .gitignore. Git, with any umask, cannot produce both."""
    with suppress(OSError):
        outer, inner = directory.lstat(), (directory / ".gitignore").lstat()
        return outer.st_uid == os.getuid() and outer.st_mode & 0o777 == 0o700 and inner.st_mode == stat.S_IFREG | 0o644
    return False


def _was_written_here(file: Path) -> bool:
    """Return whether the file's mtime is close to its creation time. A copied or unpacked file keeps an older mtime."""
    found = file.stat()
    return abs(found.st_mtime_ns - (syscalls.birth_time(file) or found.st_ctime_ns)) < _MAX_WRITE_NANOSECONDS


def _login_keys(state: Path) -> set[bytes]:
    with suppress(OSError):
        return {path.read_bytes() for path in state.glob("stacks/*/identity/login")} - {b""}
    return set()


def _working_directories(directory: Path) -> list[Path]:
    """Return the working directory of each running process that has a pid file under `directory`."""
    import psutil  # psutil is slow to import, and most commands never get here.

    directories = []
    for record in (*directory.glob("stacks/*/vms/*/qemu.pid"), *directory.glob("stacks/*/network/namespace.pid")):
        with suppress(OSError, psutil.Error):
            if pid := pidfile.read(record):
                cwd = Path(psutil.Process(pid).cwd())
                directories.append(record.parent if cwd.exists() and cwd.samefile(record.parent) else cwd)
    return directories


def _paths_in_ssh_configs(directory: Path) -> set[Path]:
    """Return where the state `directory` was when last used, judging by the key paths in its SSH config files."""
    texts = (os.fsdecode(config.read_bytes()) for config in directory.glob("stacks/*/ssh/*config"))
    found = (re.search(r'IdentityFile "(/.+)/stacks/[^/]+/identity/login"', text) for text in texts)
    return {Path(re.sub(r"\\(.)", r"\1", each[1]).replace("%%", "%")) for each in found if each}
