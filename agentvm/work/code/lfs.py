"""Finds and stores Git LFS content. It uses git-lfs's directory layout, but never runs git-lfs."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from agentvm import files
from agentvm.errors import FailedError
from agentvm.work.code.repository import Repository

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize (\d{1,18})\n")
_POINTER_SIZES = range(126, 144)
CHUNK = 1 << 16
FETCH_FIX = "run `git lfs fetch` on this computer, and push again"


class CorruptError(FailedError):
    """LFS content does not have the hash or the size that its pointer gives."""


class Store:
    """A repository's LFS objects, each named by its SHA-256."""

    def __init__(self, repository: Repository) -> None:
        self.git_directory = repository.store
        configured = repository.text("config", "--type=path", "lfs.storage", missing_ok=True)
        self._objects = self.git_directory / (configured or "lfs") / "objects"

    def path(self, oid: str) -> Path:
        return self._objects / oid[:2] / oid[2:4] / oid

    def has(self, oid: str, size: int) -> bool:
        return self.path(oid).is_file() and self.path(oid).stat().st_size == size

    def add(self, oid: str, size: int, chunks: Iterable[bytes]) -> None:
        """Store an object, or raise CorruptError and store nothing."""
        digest = hashlib.sha256()
        with files.atomic_writer(self.path(oid), 0o644) as draft:
            for chunk in chunks:
                digest.update(chunk)
                draft.write(chunk)
                if draft.tell() > size:
                    break
            if draft.tell() != size or digest.hexdigest() != oid:
                raise CorruptError(f"the LFS object {oid[:12]} does not match its hash", FETCH_FIX)


def is_used(repository: Repository, commits: Iterable[str]) -> bool:
    """Return whether any of the commits has an attributes file that names the LFS filter."""
    pattern = ":(glob)**/.gitattributes"
    return bool(repository.read("grep", "-l", "filter=lfs", *commits, "--", pattern, missing_ok=True))


def parse_pointer(content: bytes) -> tuple[str, int] | None:
    found = _POINTER.fullmatch(content)
    return (found[1].decode(), int(found[2])) if found else None


def pointers(repository: Repository, commit: str) -> dict[str, int]:
    """Return the size of each LFS object that the commit's files point to."""
    entries = (entry.split(maxsplit=4) for entry in repository.read("ls-tree", "-r", "-l", "-z", commit).split(b"\0"))
    blobs = {each[2].decode() for each in entries if each[1:2] == [b"blob"] and int(each[3]) in _POINTER_SIZES}
    contents = repository.read("cat-file", "--batch", lines=blobs)
    return {found[1].decode(): int(found[2]) for found in _POINTER.finditer(contents)}


def read_chunks(source: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of a file, or as many as it has."""
    while chunk := source.read(min(size, CHUNK)):
        size -= len(chunk)
        yield chunk
