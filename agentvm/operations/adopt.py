"""Giving a copied or moved project a state directory: `adopt` reuses an existing one, and `separate` makes one."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentvm import files, progress
from agentvm.engine import stack_file
from agentvm.errors import InputError
from agentvm.project import copies, registry, state_directory
from agentvm.project.registry import LINK, DamagedEntryError, ProjectEntry


def adopt(root: Path, named: str | None) -> ProjectEntry:
    """Link the project to the state directory `named`. By default, a copied project takes over the original's."""
    source = _find_named_state(named) if named else _guess_state(root)
    if source.name == LINK and source != root / LINK:
        source = state_directory.prepare(source.parent) if registry.has_directory(source.parent) else source.resolve()
    with registry.lock():
        own = None
        with suppress(DamagedEntryError):
            own = registry.own_entry(root)
        entry = _entry_for_state(root, source)
        if own and own.id != entry.id:
            _release_state(own)
        if source != root / LINK:
            _move_link_aside(root)
        return state_directory.attach(root, replace(entry, approved=True))


def separate(root: Path) -> ProjectEntry:
    """Give a copied project a new, empty state directory. The original project is not changed."""
    with registry.lock():
        own = registry.own_entry(root)
        if own and own.has_state and own.state.is_dir():
            raise InputError(f"this project has a state of its own, in {own.state}", "keep using it as it is")
        original = copies.find_origin(root)
        is_own_copy = bool(original and original.is_proved)
        passphrase = original.state / "passphrase" if original and is_own_copy else None
        _move_link_aside(root)
        entry = replace(own or registry.new_entry(root), has_state=False, migrating=False, moving_inode=None)
        entry = state_directory.attach(root, replace(entry, approved=entry.approved or is_own_copy))
        if passphrase and passphrase.exists():  # The original's passphrase encrypts the secrets in the copied files.
            files.write(entry.state / passphrase.name, passphrase.read_bytes(), 0o600)
        else:
            for path in root.glob("stacks/Pulumi.*.yaml"):
                stack_file.drop_unused_salt(path)
        return entry


def _find_named_state(named: str) -> Path:
    """Return the state directory for `named`: a project's id, its current or old path, or a state directory's path."""
    if "/" not in named and named.strip(".") and (registry.directory() / named).is_dir():
        return (registry.directory() / named).resolve()
    path = Path(named).expanduser().resolve()
    if known := [entry for entry in registry.entries() if entry.has_state and entry.root == str(path)]:
        if len(known) > 1:
            raise InputError(f"several projects have been at {path}", f"name {' or '.join(e.id for e in known)}")
        return known[0].state
    return path / LINK if (path / LINK).is_dir() else path


def _guess_state(root: Path) -> Path:
    """Return the original project's state directory if this project is a copy, or else its own .agentvm directory."""
    own = registry.own_entry(root)
    if not (own and own.has_state) and (original := copies.find_origin(root)):
        return original.state
    if registry.has_directory(root):
        return root / LINK
    raise InputError("this project resembles no other", "name one that `agentvm projects` lists")


def _entry_for_state(root: Path, source: Path) -> ProjectEntry:
    """Return the entry in this computer's list of projects that owns the state directory `source`, or a new one."""
    if not any(source.glob("stacks/*/identity")) and not (source / "version").is_file():
        raise InputError(f"{source} holds no state of agentvm's", "name a project that `agentvm projects` lists")
    if source == root / LINK:
        return registry.new_entry(root)
    if source.resolve().is_relative_to(root):
        raise InputError(f"{source} is within reach of `git clean`", f"rename it to {root / LINK}, and try again")
    place = next((each for each in registry.directory().iterdir() if each.is_dir() and each.samefile(source)), None)
    if not place:  # `source` is not in agentvm's directory of projects, so add a symlink there and leave it in place.
        (place := registry.directory() / registry.new_entry(root).id).symlink_to(source.resolve())
    try:
        return replace(registry.read(place.with_suffix(".json")), has_state=True)
    except (FileNotFoundError, DamagedEntryError):
        return ProjectEntry(place.name, str(root), has_state=True, migrating=True)


def _release_state(entry: ProjectEntry) -> None:
    """Detach the project from its state directory, which stays on disk. Raise if any of its stacks has machines."""
    if names := entry.stacks_with_machines():
        raise InputError(
            f"this project has machines of its own, in {', '.join(names)}",
            f"adopt in another clone, or run `agentvm down` here first, with any {LINK} directory moved away",
        )
    if entry.state.exists():
        entry.saved(inode=0, link_time=None, salts=[])
        progress.say(f"What this project had before stays in {entry.state}.")
    else:
        entry.file.unlink()


def _move_link_aside(root: Path) -> None:
    """Remove the project's .agentvm symlink. A real .agentvm directory may be a backup, so move that aside instead.

    It becomes .agentvm-unused-N/.agentvm, because the rules that deny an agent access match the name .agentvm.
    """
    if registry.link_target(root):
        (root / LINK).unlink()
    if not registry.has_directory(root):
        return
    backup = next(place for n in range(1, 1000) if not os.path.lexists(place := root / f"{LINK}-unused-{n}"))
    backup.mkdir(mode=0o700)
    (root / LINK).rename(backup / LINK)
    progress.say(f"This project's {LINK} directory is now in {backup}. Delete that once you have no use for it.")
