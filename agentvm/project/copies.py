"""Recognising a project that has no state of its own here, and yet is not new: a copy, a clone, or a successor.

It might mean another project's machines, so nothing is done in it until the user has chosen.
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
from agentvm.project.registry import LINK, Entry

_SEPARATE = "`agentvm separate`"
_WRITING_TIME = 5 * 10**9  # Nanoseconds from a file's birth to its last write, at most, unless it was unpacked.


@dataclass(frozen=True)
class Resemblance:
    cause: str
    fix: str
    state: Path  # What `agentvm adopt` would take.
    is_proved: bool = False  # Whether it rests on something that no repository can carry.


def refuse(root: Path) -> None:
    if found := resemblance(root):
        raise InputError(found.cause, found.fix)


def resemblance(root: Path) -> Resemblance | None:
    """For a project that has no state in the user's state directory."""
    if registry.has_directory(root):
        return _of_directory(root)
    if linked := registry.linked_entry(root):
        return _copy_of(linked, is_proved=linked.made_link_of(root)) if linked.has_state else None
    if target := registry.link_target(root):
        return _of_foreign_link(root, target)
    return _of_bare_project(root)


def was_used_here(root: Path) -> bool:
    """Whether agentvm itself made the project's `.agentvm` directory, and has keys or a passphrase in it."""
    if not (registry.has_directory(root) and _is_agentvms(old := root / LINK)):
        return False
    # If the project came from another disk, its next use here wrote its SSH configuration anew.
    latest = sorted(filter(Path.is_file, old.glob("stacks/*/ssh/*config")), key=os.path.getmtime)[-1:]
    has_secrets = (old / "passphrase").exists() or any(old.glob("stacks/*/identity"))
    return has_secrets and any(map(_was_written_here, [old / ".gitignore", *latest]))


def can_join(root: Path) -> bool:
    return any((root / "stacks").glob("*.computers.json"))


def state_has_gone(state: Path) -> InputError:
    return InputError(*_gone(state))


def _gone(state: Path) -> tuple[str, str]:
    cause = f"{state}, where this project's keys, state and disks were, is not there"
    fix = f"restore it from a backup; to begin anew without it, run {_SEPARATE}"
    if pids := " ".join(str(pid) for pid, place in pidfile.working_directories() if place.is_relative_to(state)):
        return f"{cause}, but processes still run in it", f"{fix}, and end them with `kill {pids}`"
    return cause, fix


def _copy_of(entry: Entry, *, is_proved: bool) -> Resemblance:
    if not entry.is_orphan:
        return _copy_of_living(Path(entry.root), entry.state, is_proved=is_proved)
    return Resemblance(
        f"this project seems to follow the one that was at {entry.root}, whose keys and state are in {entry.state}",
        f"run `agentvm adopt` to go on with its machines here, or {_SEPARATE} to leave them and begin anew",
        entry.state,
        is_proved,
    )


def _copy_of_living(original: Path, state: Path, *, is_proved: bool) -> Resemblance:
    return Resemblance(
        f"this project is a copy of {original}, which its machines belong to",
        f"work there; or run {_SEPARATE} to give this copy machines of its own, "
        "or `agentvm adopt` to take the original's over",
        state,
        is_proved,
    )


def _copy_of_directory(state: Path) -> Resemblance:
    return _copy_of_living(state.parent if state.name == LINK else state, state, is_proved=True)


def _of_bare_project(root: Path) -> Resemblance | None:
    """It has no `.agentvm`, so it goes by its stack files' salts, and by its path."""
    salts = set(registry.salts_of(root))
    for entry in (each for each in registry.entries() if each.has_state):
        # While the original is there, a clone that can join is like one on a second computer.
        is_clone = bool(salts & set(entry.salts)) and (entry.is_orphan or not can_join(root))
        if is_clone or (entry.root == str(root) and entry.stacks_with_machines()):
            return _copy_of(entry, is_proved=False)
    return None


def _of_foreign_link(root: Path, target: Path) -> Resemblance:
    if not os.path.isdir(target):  # noqa: PTH112 - Path's raises where it may not look.
        return Resemblance(*_gone(target), target)
    cause = f"{root / LINK} is a link to {target}, which is no state directory in {registry.directory()}"
    fix = f"if those are this project's own keys and state, run `agentvm adopt`; if not, run {_SEPARATE}"
    if target.parts[-3:-1] == ("agentvm", "projects"):
        fix = f"set XDG_STATE_HOME to {target.parents[2]}, if it was that before; or else, {fix}"
    return Resemblance(cause, fix, target)


def _of_directory(root: Path) -> Resemblance | None:
    old = root / LINK
    if not _is_agentvms(old):
        return Resemblance(
            f"{old} was not made by agentvm here, so others may know the keys and the passphrase in it",
            f"if it is your own backup, run `agentvm adopt`; if it came with the repository, run {_SEPARATE}",
            old,
        )
    keys = _login_keys(old)
    for entry in registry.entries():
        if entry.has_state and keys & _login_keys(entry.state):
            return _copy_of(entry, is_proved=True)
    places = _places_of_processes(old)
    if any(place.is_relative_to(old) for place in places):
        return None
    if places:
        original = next((each for each in places[0].parents if each.name == LINK), places[0])
        return _copy_of_directory(original)
    for original in _places_in_ssh_configs(old) - {old}:
        if keys & _login_keys(original) and not original.samefile(old):
            return _copy_of_directory(original)
    return None


def _is_agentvms(old: Path) -> bool:
    """Git takes every mode from the umask, and no umask gives both of these."""
    with suppress(OSError):
        outer, mark = old.lstat(), (old / ".gitignore").lstat()
        return outer.st_uid == os.getuid() and outer.st_mode & 0o777 == 0o700 and mark.st_mode == stat.S_IFREG | 0o644
    return False


def _was_written_here(file: Path) -> bool:
    """An archive can carry modes, but what is unpacked from it has a time from before its own birth."""
    found = file.stat()
    return abs(found.st_mtime_ns - (syscalls.birth_time(file) or found.st_ctime_ns)) < _WRITING_TIME


def _login_keys(state: Path) -> set[bytes]:
    with suppress(OSError):
        return {path.read_bytes() for path in state.glob("stacks/*/identity/login")} - {b""}
    return set()


def _places_of_processes(old: Path) -> list[Path]:
    """Return where the processes work that the directory has on record. Each was started beside its record."""
    records = (*old.glob("stacks/*/vms/*/qemu.pid"), *old.glob("stacks/*/network/namespace.pid"))
    places = []
    for record in records:
        with suppress(OSError):
            if pid := pidfile.read(record):
                place = Path(f"/proc/{pid}/cwd")
                places.append(record.parent if place.samefile(record.parent) else place.readlink())
    return places


def _places_in_ssh_configs(old: Path) -> set[Path]:
    """Return where the directory was when it was last used."""
    texts = (os.fsdecode(config.read_bytes()) for config in old.glob("stacks/*/ssh/*config"))
    found = (re.search(r'IdentityFile "(/.+)/stacks/[^/]+/identity/login"', text) for text in texts)
    return {Path(re.sub(r"\\(.)", r"\1", each[1]).replace("%%", "%")) for each in found if each}
