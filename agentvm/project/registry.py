"""The registry: a directory that holds a JSON entry and a state directory for each of the user's projects.

A project is identified by its directory's inode and creation time, which a rename keeps and a clone or copy does not.
"""

import json
import os
import re
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from agentvm import files, formats, syscalls
from agentvm.errors import InputError

LINK = ".agentvm"
SALT = re.compile(rb"^encryptionsalt: *(\S+).*\n?", re.MULTILINE)


@dataclass(frozen=True)
class ProjectEntry:
    id: str
    root: str  # This is the path at which the project was last seen.
    device: int = 0
    inode: int = 0
    born: int | None = None  # This is the project directory's creation time in nanoseconds.
    link_time: int | None = None  # The `.agentvm` link's mtime in microseconds. `cp -a` keeps it; git does not.
    salts: list[str] = field(default_factory=list)  # The stack files' `encryptionsalt`s. A git clone has the same.
    repository: int | None = None  # This identifies the git repository whose `info/exclude` lists `.agentvm`.
    approved: bool = False
    has_state: bool = False
    moving_inode: int | None = None  # This is the inode of an old `.agentvm` directory while it is being moved.
    migrating: bool = False  # This is True while an old `.agentvm` directory's move to `state` is unfinished.

    @property
    def file(self) -> Path:
        return directory() / f"{self.id}.json"

    @property
    def state(self) -> Path:
        return Path(os.path.realpath(directory() / self.id))

    @property
    def is_orphan(self) -> bool:
        """Return whether the project has been moved or deleted since it was last seen."""
        return not self._has_inode_and_birth_time_of(Path(self.root))

    def stacks_with_machines(self) -> list[str]:
        return sorted({seed.parents[1].name for seed in self.state.glob("stacks/[!.]*/seeds/*.iso")})

    def belongs_to(self, root: Path) -> bool:
        """Return whether this is the entry for the directory `root`, even if that directory has been renamed."""
        if not self._has_inode_and_birth_time_of(root):
            return False
        if self.root == str(root):
            return True
        if not self.is_orphan:  # A file system snapshot or a bind mount has the same inode as the original.
            return root.samefile(self.root)
        return self.born is not None or self.matches_link_in(root)  # Inodes are reused, so require more evidence.

    def was_restored_or_moved_to(self, root: Path) -> bool:
        """Return whether `root` is this project, restored from a backup or moved to another file system."""
        has_left = self.is_orphan and self.device != root.stat().st_dev
        return self.matches_link_in(root) and (self.root == str(root) or has_left)

    def matches_link_in(self, root: Path) -> bool:
        """Return whether `root` has the `.agentvm` link that agentvm created, or a copy with the same timestamp."""
        if self.link_time is None or link_target(root) != self.state:
            return False
        # Also accept the time rounded down to a whole second, which is what a tar backup restores.
        return _link_time(root) in (self.link_time, self.link_time - self.link_time % 10**6)

    def with_location(self, root: Path) -> "ProjectEntry":
        """Return a copy of this entry, updated to describe the project directory `root` as it is now."""
        found = root.stat()
        return replace(
            self,
            root=str(root),
            device=found.st_dev,
            inode=found.st_ino,
            born=syscalls.birth_time(root),
            link_time=_link_time(root),
            salts=salts_of(root),
            repository=_repository_id(root),
        )

    def saved(self, **changes: Any) -> "ProjectEntry":
        """Write this entry with `changes` applied, and return the result. The caller must hold the registry's lock."""
        changed = replace(self, **changes)
        stored = {name: value for name, value in asdict(changed).items() if name != "id"}
        files.write(self.file, json.dumps({"version": formats.VERSION, **stored}), 0o600)
        return changed

    def _has_inode_and_birth_time_of(self, root: Path) -> bool:
        try:
            return root.stat().st_ino == self.inode and syscalls.birth_time(root) == self.born
        except OSError:
            return False


class DamagedEntryError(InputError):
    """A project's entry in the registry cannot be parsed."""


def directory() -> Path:
    return platformdirs.user_state_path("agentvm") / "projects"


def lock() -> FileLock:
    directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(directory() / ".lock")


def new_entry(root: Path) -> ProjectEntry:
    """Return a new, unsaved entry. Its id is random, so a malicious repository cannot link to its state directory."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", root.name).strip("-")[:24] or "project"
    return ProjectEntry(f"{name}-{secrets.token_hex(5)}", str(root))


def read(file: Path) -> ProjectEntry:
    try:
        stored = json.loads(formats.read(file))
        del stored["version"]
        return ProjectEntry(file.stem, **stored)
    except (ValueError, LookupError, TypeError):
        fix = f"run `agentvm adopt {file.stem}` in the project that it is for, or delete it if that has gone"
        raise DamagedEntryError(f"{file} is damaged", fix) from None


def entry_files() -> list[Path]:
    return sorted(directory().glob("[!.]*.json"))


def entries() -> list[ProjectEntry]:
    return list(map(read, entry_files()))


def linked_entry(root: Path) -> ProjectEntry | None:
    """Return the entry whose state directory `.agentvm` links to. In a copied project, that is the original's entry."""
    target = link_target(root)
    if target and os.path.isfile(file := directory() / f"{target.name}.json"):  # noqa: PTH113 - Path.is_file can raise.
        return entry if (entry := read(file)).state == target else None
    return None


def own_entry(root: Path) -> ProjectEntry | None:
    """Return the entry for the project at `root`, or None. A copy does not get the original's. This writes nothing."""
    if (linked := linked_entry(root)) and linked.belongs_to(root):
        return linked
    last_error = None
    for file in entry_files():
        try:
            if (entry := read(file)).belongs_to(root):
                return entry
        except InputError as error:
            last_error = error
    if linked and linked.was_restored_or_moved_to(root):
        return linked
    if last_error:  # The unreadable entry may be this project's, and ignoring it would hide the project's guests.
        raise last_error
    return None


def link_target(root: Path) -> Path | None:
    with suppress(OSError):
        return root / (root / LINK).readlink()
    return None


def has_directory(root: Path) -> bool:
    """Return whether `.agentvm` is a real directory, as left by an older release, a backup or a repository.

    A directory that holds only `venv` does not count: Pulumi creates one if it runs while `.agentvm` is missing.
    """
    with suppress(OSError):
        return not (root / LINK).is_symlink() and any(path.name != "venv" for path in (root / LINK).iterdir())
    return False


def salts_of(root: Path) -> list[str]:
    """Return the `encryptionsalt` of each of the project's stack files, even if the file is not valid YAML."""
    paths = filter(Path.is_file, (root / "stacks").glob("Pulumi.*.yaml"))
    texts = (content.decode(json.detect_encoding(content), "replace") for content in map(Path.read_bytes, paths))
    return sorted(salt.decode() for text in texts for salt in SALT.findall(text.encode()))


def _repository_id(root: Path) -> int | None:
    """Return a number that identifies the enclosing git repository: its creation time, or else its inode."""
    git = next(filter(Path.exists, (each / ".git" for each in (root, *root.parents))), None)
    return (syscalls.birth_time(git) or git.stat().st_ino) if git else None


def _link_time(root: Path) -> int | None:
    return (root / LINK).lstat().st_mtime_ns // 1000 if link_target(root) else None
