"""The jail's file system: what is mounted where."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agentvm.errors import InputError
from agentvm.exposure import trace


@dataclass(frozen=True)
class Mount:
    kind: Literal["read", "write", "scratch", "sealed", "link", "data"]  # Sealed is scratch, read-only once filled.
    source: Path | None = None
    content: bytes = b""


@dataclass
class View:
    mounts: dict[Path, Mount] = field(default_factory=dict)
    # What `protect` was given, with what holds its place while it does not exist: a file's content, or a directory.
    protected: dict[Path, str | None] = field(default_factory=dict)

    def shows(self, path: Path) -> bool:
        """Whether the jail has this computer's own file at that path."""
        return self._access(path) is not None

    def writable(self, path: Path) -> bool:
        """Whether a write at that path in the jail lands on the same path outside."""
        return self._access(path) == "write"

    def fixed(self, path: Path) -> bool:
        """Whether the jail has this computer's own file at that path, and cannot change it."""
        return self._access(trace(path)[1]) == "read"

    def share(self, directory: Path) -> None:
        self.mounts[directory] = Mount("write", directory)

    def show(self, path: Path) -> None:
        """Let the jail read it if it exists, by the same links that lead to it here."""
        links, real = trace(path)
        if not os.access(real, os.F_OK):
            return
        self.mounts |= {link: Mount("link", link.readlink()) for link in links if not self.shows(link)}
        if not self.shows(real):
            self.mounts.setdefault(real, Mount("read", real))

    def protect(self, path: Path, placeholder: str | None = None) -> None:
        """Keep the jail from changing it, or from making it."""
        links, real = trace(path)
        if link := next(filter(self.writable, links), None):
            raise InputError(
                f"{link} is a symbolic link, which the jail cannot keep from being replaced",
                "put what it points to in its place; links inside a directory are fine",
            )
        if not self.writable(real):
            return
        while not real.parent.is_dir():
            real, placeholder = real.parent, None
        self.mounts[real] = Mount("read", real)
        self.protected[real] = placeholder

    def hide(self, directory: Path) -> None:
        if self.shows(real := trace(directory)[1]) and real.is_dir():
            self.mounts[real] = Mount("sealed")

    def in_order(self) -> list[tuple[Path, Mount]]:
        """Parents first. Those of a protected path become mount points too, which cannot be renamed aside."""
        parents = {parent for path in self.mounts for parent in path.parents if self.writable(parent)}
        return sorted(({parent: Mount("write", parent) for parent in parents} | self.mounts).items())

    def _access(self, path: Path) -> str | None:
        point = next((point for point in (path, *path.parents) if point in self.mounts), None)
        return self.mounts[point].kind if point and self.mounts[point].source == point else None


def links_in(path: Path) -> list[Path]:
    """The symbolic links in a directory, at any depth."""
    entries = (Path(parent, name) for parent, folders, names in os.walk(path) for name in folders + names)
    return [entry for entry in entries if entry.is_symlink()]
