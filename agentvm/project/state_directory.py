"""A project's disks, keys, state and passphrase. They are in the user's state directory, and `.agentvm` links there."""

import os
import shutil
from pathlib import Path

from agentvm import files, progress
from agentvm.errors import InputError
from agentvm.project import copies, git_ignore, migration, open_disks, registry, shared
from agentvm.project.registry import LINK, Entry


def find(root: Path) -> Path | None:
    """Return where the project's private files are now, without making or moving anything."""
    is_directory = registry.has_directory(root := root.resolve())  # First, as it may be about to move.
    entry = registry.own_entry(root)
    if is_directory and not (entry and entry.has_state and not entry.moving_inode):
        return root / LINK
    return entry.state if entry else None


def prepare(root: Path) -> Path:
    """Return the project's state directory. It is made, or moved there, and its link put back, as need be."""
    entry = registry.own_entry(root := root.resolve())
    if not (entry and _is_settled(entry, root)):
        with registry.lock():
            entry = settle(root, own_or_new(root))
    return entry.state


def check(root: Path) -> None:
    """Do as `prepare` does, except that a project that has no state yet is given none."""
    entry = registry.own_entry(root := root.resolve())
    if (entry and entry.has_state) or os.path.lexists(root / LINK):
        prepare(root)
    elif not entry:
        with registry.lock():
            own_or_new(root)


def own_or_new(root: Path) -> Entry:
    """The caller holds the registry's lock. A project that seems to be another's copy gets no entry unasked."""
    entry = registry.own_entry(root)
    if not entry or (registry.has_directory(root) and not entry.has_state):
        copies.refuse(root)
    return entry or registry.new_entry(root)


def settle(root: Path, entry: Entry) -> Entry:
    """Make this entry's state the project's. The caller holds the registry's lock."""
    if not entry.has_state and registry.has_directory(root):
        approved = entry.approved or copies.was_used_here(root)
        inode = (root / LINK).stat().st_ino
        entry = note_place(root, entry).saved(has_state=True, migrating=True, moving_inode=inode, approved=approved)
    elif not entry.has_state:
        entry = note_place(root, entry).saved()
        entry.state.mkdir(mode=0o700, exist_ok=True)
        files.write(entry.state / ".gitignore", "*\n")  # Some keep their home directory in git.
        entry = entry.saved(has_state=True)
    if entry.moving_inode:
        migration.move(root, entry.state, entry.moving_inode)
        entry = entry.saved(moving_inode=None)
    if not entry.state.is_dir():
        raise copies.state_has_gone(entry.state)
    entry = note_place(root, entry)
    _put_link_back(root, entry.state)
    if entry.migrating:
        migration.finish(root, entry.state)
    return entry.seen_at(root).saved(migrating=False)


def remove(root: Path) -> None:
    """The entry stays, since it says that the project is approved."""
    with registry.lock():
        if entry := registry.own_entry(root := root.resolve()):
            entry.saved(has_state=False, salts=[])
            (root / LINK).unlink(missing_ok=True)
            files.remove(entry.state)
            entry.file.with_suffix("").unlink(missing_ok=True)  # It is a link if the state was kept elsewhere.


def root_for_editor(named: Path) -> Path:
    """Return the project that an SSH Include names, by its state directory or by its root.

    The project may have moved since, and an editor lacks an XDG_STATE_HOME that only a shell sets.
    """
    state = registry.link_target(named) or named
    if state.parts[-3:-1] != ("agentvm", "projects") or not (file := state.with_suffix(".json")).is_file():
        return named
    os.environ["XDG_STATE_HOME"] = str(state.parents[2])
    return Path(registry.read(file).root) if state == named else named


def _is_settled(entry: Entry, root: Path) -> bool:
    is_whole = entry.has_state and not entry.migrating and entry.state.is_dir()
    return is_whole and registry.link_target(root) == entry.state and entry == entry.seen_at(root)


def note_place(root: Path, entry: Entry) -> Entry:
    """Bring up to date whatever names the project's directory."""
    seen = entry.seen_at(root)
    if seen.root != entry.root:
        shared.follow(root, [(vm, vm) for vm in entry.state.glob("stacks/*/vms/*")])
        open_disks.follow(entry.state, root)
    if (seen.repository, seen.inode, seen.link_time) != (entry.repository, entry.inode, entry.link_time):
        git_ignore.ignore_ours(root)
    return seen


def _put_link_back(root: Path, state: Path) -> None:
    link, target = root / LINK, registry.link_target(root)
    if target == state:
        return
    if not target and link.is_dir() and not registry.has_directory(root):
        shutil.rmtree(link)
    elif not target and link.exists():
        raise InputError(
            f"{link} should be a link to {state}, where this project's keys and state are",
            f"move {link} away, and the link is put back; if it is a backup to go back to, run `agentvm adopt`",
        )
    if target:
        progress.say(f"{link} led to {target}, and leads to this project's own state again.")
    files.link(link, state)
