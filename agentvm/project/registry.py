"""The user's list of the projects on this computer. Each has an entry, and beside it a state directory.

A project is known by its directory's inode and birth time. A rename keeps both, and no clone or copy has them.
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
class Entry:
    id: str
    root: str  # Where the project was last seen.
    device: int = 0
    inode: int = 0
    born: int | None = None
    link_time: int | None = None  # In microseconds. `mv` and `cp -a` keep it, and git cannot.
    salts: list[str] = field(default_factory=list)  # Of its stack files, by which a clone is recognised.
    repository: int | None = None  # When the git repository was made that has been told to ignore the link.
    approved: bool = False
    has_state: bool = False
    moving_inode: int | None = None  # Of a `.agentvm` directory that is still to be swapped for the link.
    migrating: bool = False  # From before that swap until all that follows it is done.

    @property
    def file(self) -> Path:
        return directory() / f"{self.id}.json"

    @property
    def state(self) -> Path:
        return Path(os.path.realpath(directory() / self.id))

    @property
    def is_orphan(self) -> bool:
        """Whether the project is no longer where it was last seen."""
        return not self._has_inode_of(Path(self.root))

    def stacks_with_machines(self) -> list[str]:
        return sorted({seed.parents[1].name for seed in self.state.glob("stacks/[!.]*/seeds/*.iso")})

    def is_of(self, root: Path) -> bool:
        """Whether this is that directory's entry, wherever the directory has been renamed to."""
        if not self._has_inode_of(root):
            return False
        if self.root == str(root):
            return True
        if not self.is_orphan:  # A file system's snapshot has the same inodes, and so has a bind mount.
            return root.samefile(self.root)
        return self.born is not None or self.made_link_of(root)  # An inode alone is soon used again.

    def was_carried_to(self, root: Path) -> bool:
        """Whether that directory was restored in the project's place, or is where `mv` put it on another device."""
        has_left = self.is_orphan and self.device != root.stat().st_dev
        return self.made_link_of(root) and (self.root == str(root) or has_left)

    def made_link_of(self, root: Path) -> bool:
        """Whether that directory has the very link that agentvm made, or a faithful copy of it."""
        if self.link_time is None or link_target(root) != self.state:
            return False
        return _link_time(root) in (self.link_time, self.link_time - self.link_time % 10**6)  # tar keeps seconds.

    def seen_at(self, root: Path) -> "Entry":
        found = root.stat()
        return replace(
            self,
            root=str(root),
            device=found.st_dev,
            inode=found.st_ino,
            born=syscalls.birth_time(root),
            link_time=_link_time(root),
            salts=salts_of(root),
            repository=_repository_time(root),
        )

    def saved(self, **changes: Any) -> "Entry":
        """The caller holds the lock."""
        changed = replace(self, **changes)
        stored = {name: value for name, value in asdict(changed).items() if name != "id"}
        files.write(self.file, json.dumps({"version": formats.VERSION, **stored}), 0o600)
        return changed

    def _has_inode_of(self, root: Path) -> bool:
        try:
            return root.stat().st_ino == self.inode and syscalls.birth_time(root) == self.born
        except OSError:
            return False


class DamagedEntryError(InputError):
    def __init__(self, file: Path) -> None:
        fix = f"run `agentvm adopt {file.stem}` in the project that it is for, or delete it if that has gone"
        super().__init__(f"{file} is damaged", fix)


def directory() -> Path:
    return platformdirs.user_state_path("agentvm") / "projects"


def lock() -> FileLock:
    directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(directory() / ".lock")


def new_entry(root: Path) -> Entry:
    """Return one that is not saved yet. Its id is random, so a repository cannot carry a link to it by guessing."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", root.name).strip("-")[:24] or "project"
    return Entry(f"{name}-{secrets.token_hex(5)}", str(root))


def read(file: Path) -> Entry:
    try:
        stored = json.loads(formats.read(file))
        del stored["version"]
        return Entry(file.stem, **stored)
    except (ValueError, LookupError, TypeError):
        raise DamagedEntryError(file) from None


def entry_files() -> list[Path]:
    return sorted(directory().glob("[!.]*.json"))


def entries() -> list[Entry]:
    return list(map(read, entry_files()))


def linked_entry(root: Path) -> Entry | None:
    """Return the entry that the project's link leads to, which need not be the project's own."""
    target = link_target(root)
    if target and os.path.isfile(file := directory() / f"{target.name}.json"):  # noqa: PTH113 - Path's can raise.
        return entry if (entry := read(file)).state == target else None
    return None


def own_entry(root: Path) -> Entry | None:
    """Return the project's entry, if it has one. This changes nothing."""
    if (linked := linked_entry(root)) and linked.is_of(root):
        return linked
    unread = None
    for file in entry_files():
        try:
            if (entry := read(file)).is_of(root):
                return entry
        except InputError as error:
            unread = error
    if linked and linked.was_carried_to(root):
        return linked
    if unread:  # It may be this project's, whose guests would then seem to have gone.
        raise unread
    return None


def link_target(root: Path) -> Path | None:
    with suppress(OSError):
        return root / (root / LINK).readlink()
    return None


def has_directory(root: Path) -> bool:
    """Whether `.agentvm` is itself a directory, as it used to be, or as a backup or a repository may make it.

    One with nothing but `venv` does not count. Pulumi makes that if it runs while the link is missing.
    """
    with suppress(OSError):
        return not (root / LINK).is_symlink() and any(path.name != "venv" for path in (root / LINK).iterdir())
    return False


def salts_of(root: Path) -> list[str]:
    paths = filter(Path.is_file, (root / "stacks").glob("Pulumi.*.yaml"))
    return sorted(salt.decode(errors="replace") for path in paths for salt in SALT.findall(path.read_bytes()))


def _repository_time(root: Path) -> int | None:
    git = next(filter(Path.exists, (each / ".git" for each in (root, *root.parents))), None)
    return (syscalls.birth_time(git) or git.stat().st_ino) if git else None


def _link_time(root: Path) -> int | None:
    return (root / LINK).lstat().st_mtime_ns // 1000 if link_target(root) else None
