"""A project's state directory, which holds its disks, keys, Pulumi state and passphrase. `.agentvm` links to it.

Pulumi's state names files by way of that link, so moving a project changes no input. To keep a project's disks
elsewhere, stop its guests, move the directory, and leave a link in its place.
"""

import os
import shutil
from pathlib import Path

from agentvm import files, progress
from agentvm.errors import InputError
from agentvm.project import copies, git_ignore, migration, open_disks, registry, shared
from agentvm.project.registry import LINK, ProjectEntry


def find(root: Path) -> Path | None:
    """Return the project's state directory if it has one, without creating or moving anything."""
    root = root.resolve()
    is_directory = registry.has_directory(root)  # Do this before reading the entry: a move may be under way.
    entry = registry.own_entry(root)
    if is_directory and not (entry and entry.has_state and not entry.moving_inode):
        return root / LINK
    return entry.state if entry else None


def prepare(root: Path) -> Path:
    """Return the project's state directory, first creating it, migrating it or restoring its link if necessary."""
    entry = registry.own_entry(root := root.resolve())
    if not (entry and _is_up_to_date(entry, root)):
        with registry.lock():
            entry = attach(root, find_or_create_entry(root))
    return entry.state


def check(root: Path) -> None:
    """Raise if the project is a copy of another. Repair or migrate its state directory, but never create one."""
    entry = registry.own_entry(root := root.resolve())
    if (entry and entry.has_state) or os.path.lexists(root / LINK):
        prepare(root)
    elif not entry:
        with registry.lock():
            find_or_create_entry(root)


def find_or_create_entry(root: Path) -> ProjectEntry:
    """Return the project's entry or a new one, or raise if it is a copy. The caller must hold the registry's lock."""
    entry = registry.own_entry(root)
    may_be_copy = not entry or (registry.has_directory(root) and not entry.has_state)
    if may_be_copy and (origin := copies.find_origin(root)):
        raise InputError(origin.cause, origin.fix)
    return entry or registry.new_entry(root)


def attach(root: Path, entry: ProjectEntry) -> ProjectEntry:
    """Set up `entry`'s state directory, link `.agentvm` to it, and save `entry`. The caller holds the registry lock."""
    if not entry.has_state and registry.has_directory(root):
        approved = entry.approved or copies.was_used_here(root)
        inode = (root / LINK).stat().st_ino
        entry = update_location(root, entry).saved(
            has_state=True, migrating=True, moving_inode=inode, approved=approved
        )
    elif not entry.has_state:
        entry = update_location(root, entry).saved()
        entry.state.mkdir(mode=0o700, exist_ok=True)
        files.write(entry.state / ".gitignore", "*\n")  # Some users keep their home directory in git.
        entry = entry.saved(has_state=True)
    if entry.moving_inode:
        migration.move(root, entry.state, entry.moving_inode)
        entry = entry.saved(moving_inode=None)
    if not entry.state.is_dir():
        raise copies.missing_state_error(entry.state)
    entry = update_location(root, entry)
    _restore_link(root, entry.state)
    if entry.migrating:
        migration.finish(root, entry.state)
    return entry.with_location(root).saved(migrating=False)


def remove(root: Path) -> None:
    """Delete the project's state directory. Its registry entry stays, since that records the user's approval."""
    with registry.lock():
        if entry := registry.own_entry(root := root.resolve()):
            entry.saved(has_state=False, salts=[])
            (root / LINK).unlink(missing_ok=True)
            files.remove(entry.state)
            # If the user kept the state elsewhere, the registry has a link to it, so delete that link too.
            entry.file.with_suffix("").unlink(missing_ok=True)


def root_for_editor(named: Path) -> Path:
    """Return the project root, given the path in an editor's SSH config: a state directory, or the root itself.

    An editor may lack the XDG_STATE_HOME of the user's shell. So this also sets that variable, from the state
    directory's path, for the whole process and its children.
    """
    state = registry.link_target(named) or named
    if state.parts[-3:-1] != ("agentvm", "projects") or not (file := state.with_suffix(".json")).is_file():
        return named
    os.environ["XDG_STATE_HOME"] = str(state.parents[2])
    return Path(registry.read(file).root) if state == named else named


def _is_up_to_date(entry: ProjectEntry, root: Path) -> bool:
    is_complete = entry.has_state and not entry.migrating and entry.state.is_dir()
    return is_complete and registry.link_target(root) == entry.state and entry == entry.with_location(root)


def update_location(root: Path, entry: ProjectEntry) -> ProjectEntry:
    """Return the entry updated for `root`. If the project has moved, also update the records that hold its path."""
    updated = entry.with_location(root)
    if updated.root != entry.root:
        shared.update_paths(root, [(vm, vm) for vm in entry.state.glob("stacks/*/vms/*")])
        open_disks.update_link(entry.state, root)
    if (updated.repository, updated.inode, updated.link_time) != (entry.repository, entry.inode, entry.link_time):
        git_ignore.exclude_private_files(root)
    return updated


def _restore_link(root: Path, state: Path) -> None:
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
