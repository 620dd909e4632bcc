"""The jail's view of the file system: a table of what is mounted at each path."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agentvm.errors import InputError
from agentvm.exposure import follow_links, real_path


@dataclass(frozen=True)
class JailMount:
    # "scratch" is a writable tmpfs, "sealed" is a read-only tmpfs, and "data" is a read-only file holding `content`.
    kind: Literal["read", "write", "scratch", "sealed", "link", "data"]
    source: Path | None = None
    content: bytes = b""


@dataclass
class View:
    mounts: dict[Path, JailMount] = field(default_factory=dict)
    # Maps each read-only path to what is created there if it is missing: a file's contents, or None for a directory.
    protected: dict[Path, str | None] = field(default_factory=dict)

    def is_visible(self, path: Path) -> bool:
        """Return whether the jail sees the workstation's real file at this path."""
        return self._real_file_mount_kind(path) is not None

    def is_writable(self, path: Path) -> bool:
        """Return whether writing to this path in the jail changes the workstation's real file."""
        return self._real_file_mount_kind(path) == "write"

    def is_read_only(self, path: Path) -> bool:
        """Return whether the jail sees the workstation's real file at this path, but cannot change it."""
        return self._real_file_mount_kind(real_path(path)) == "read"

    def allow_write(self, directory: Path) -> None:
        self.mounts[directory] = JailMount("write", directory)

    def allow_read(self, path: Path) -> None:
        """Let the jail read the path if it exists, and recreate in the jail any links that lead to it."""
        links, real = follow_links(path)
        if not os.access(real, os.F_OK):
            return
        self.mounts |= {link: JailMount("link", link.readlink()) for link in links if not self.is_visible(link)}
        if not self.is_visible(real):
            self.mounts.setdefault(real, JailMount("read", real))

    def protect(self, path: Path, placeholder: str | None = None) -> None:
        """Stop the jail from changing the path, or from creating it if it does not exist."""
        links, real = follow_links(path)
        if link := next(filter(self.is_writable, links), None):
            raise InputError(
                f"{link} must be read-only in the jail, but it is a symbolic link, which the jail could replace",
                "replace the link with the file or directory that it points to; a directory may contain links",
            )
        if not self.is_writable(real):
            return
        while not real.parent.is_dir():
            real, placeholder = real.parent, None
        self.mounts[real] = JailMount("read", real)
        self.protected[real] = placeholder

    def hide(self, directory: Path) -> None:
        if self.is_visible(real := real_path(directory)) and real.is_dir():
            self.mounts[real] = JailMount("sealed")

    def ordered_mounts(self) -> list[tuple[Path, JailMount]]:
        """Return the mounts, parents first. Each writable parent becomes a mount too, so the jail cannot rename it."""
        parents = {parent for path in self.mounts for parent in path.parents if self.is_writable(parent)}
        return sorted(({parent: JailMount("write", parent) for parent in parents} | self.mounts).items())

    def _real_file_mount_kind(self, path: Path) -> str | None:
        point = next((point for point in (path, *path.parents) if point in self.mounts), None)
        return self.mounts[point].kind if point and self.mounts[point].source == point else None


def links_in(path: Path) -> list[Path]:
    """Return the symbolic links in a directory, at any depth."""
    entries = (Path(parent, name) for parent, folders, names in os.walk(path) for name in folders + names)
    return [entry for entry in entries if entry.is_symlink()]
