"""The user's two answers when a project is not known by its own state: take that state over, or begin anew."""

import os
from dataclasses import replace
from pathlib import Path

from agentvm import files, progress
from agentvm.engine import stack_file as salt
from agentvm.errors import InputError
from agentvm.project import copies, registry, state_directory
from agentvm.project.registry import LINK, DamagedEntryError, Entry


def adopt(root: Path, named: str | None) -> Entry:
    """Give the project the state that is named, or that it resembles. No machine is touched."""
    source = _named_state(named) if named else _likely_state(root)
    if source.name == LINK and source != root / LINK:
        source = state_directory.prepare(source.parent) if registry.has_directory(source.parent) else source.resolve()
    with registry.lock():
        own = _own_entry(root)
        entry = _entry_for(root, source)
        if own and own.id != entry.id:
            _give_up(own)
        if source != root / LINK:
            _set_aside(root)
        return state_directory.settle(root, replace(entry, approved=True))


def separate(root: Path) -> Entry:
    """Give the project an empty state of its own. What it resembled is left as it is."""
    with registry.lock():
        own = registry.own_entry(root)
        if own and own.has_state and own.state.is_dir():
            raise InputError(f"this project has a state of its own, in {own.state}", "go on using it")
        found = copies.resemblance(root)
        is_users = bool(found and found.is_proved)
        passphrase = found.state / "passphrase" if found and is_users else None
        _set_aside(root)
        entry = replace(own or registry.new_entry(root), has_state=False, migrating=False, moving_inode=None)
        entry = state_directory.settle(root, replace(entry, approved=entry.approved or is_users))
        if passphrase and passphrase.exists():  # The copy's stack files have secrets that only it decrypts.
            files.write(entry.state / passphrase.name, passphrase.read_bytes(), 0o600)
        else:
            for stack_file in root.glob("stacks/Pulumi.*.yaml"):
                salt.drop_unneeded(stack_file)
        return entry


def _named_state(named: str) -> Path:
    """By a project's id, or by the directory that it is in or was in, or by the state directory itself."""
    if "/" not in named and named.strip(".") and (registry.directory() / named).is_dir():
        return (registry.directory() / named).resolve()
    path = Path(named).expanduser().resolve()
    if known := [entry for entry in registry.entries() if entry.has_state and entry.root == str(path)]:
        if len(known) > 1:
            raise InputError(f"several projects have been at {path}", f"name {' or '.join(e.id for e in known)}")
        return known[0].state
    return path / LINK if (path / LINK).is_dir() else path


def _likely_state(root: Path) -> Path:
    own = registry.own_entry(root)
    if not (own and own.has_state) and (found := copies.resemblance(root)):
        return found.state
    if registry.has_directory(root):
        return root / LINK
    raise InputError("this project resembles no other", "name one that `agentvm projects` lists")


def _own_entry(root: Path) -> Entry | None:
    try:
        return registry.own_entry(root)
    except DamagedEntryError:
        return None


def _entry_for(root: Path, source: Path) -> Entry:
    if not any(source.glob("stacks/*/identity")) and not (source / "version").is_file():
        raise InputError(f"{source} holds no state of agentvm's", "name a project that `agentvm projects` lists")
    if source == root / LINK:
        return registry.new_entry(root)
    if source.resolve().is_relative_to(root):
        raise InputError(f"{source} is within reach of `git clean`", f"rename it to {root / LINK}, and try again")
    place = next((each for each in registry.directory().iterdir() if each.is_dir() and each.samefile(source)), None)
    if not place:  # The user keeps it elsewhere, and there it stays.
        (place := registry.directory() / registry.new_entry(root).id).symlink_to(source.resolve())
    try:
        return replace(registry.read(place.with_suffix(".json")), has_state=True)
    except (FileNotFoundError, DamagedEntryError):
        return Entry(place.name, str(root), has_state=True, migrating=True)


def _give_up(own: Entry) -> None:
    if names := own.stacks_with_machines():
        raise InputError(
            f"this project has machines of its own, in {', '.join(names)}",
            f"adopt in another clone, or run `agentvm down` here first, with any {LINK} directory moved away",
        )
    if own.state.exists():
        own.saved(inode=0, link_time=None, salts=[])
        progress.say(f"What this project had before stays in {own.state}.")
    else:
        own.file.unlink()


def _set_aside(root: Path) -> None:
    """A directory may be someone's only backup. It keeps its name, by which the guardrails know it."""
    if registry.link_target(root):
        (root / LINK).unlink()
    if not registry.has_directory(root):
        return
    shelter = next(place for n in range(1, 1000) if not os.path.lexists(place := root / f"{LINK}-unused-{n}"))
    shelter.mkdir(mode=0o700)
    (root / LINK).rename(shelter / LINK)
    progress.say(f"This project's {LINK} directory is now in {shelter}. Delete that once you have no use for it.")
