"""Reading the user's files that `guests.<name>.home` copies into a guest, and refusing any credentials among them."""

import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from agentvm import credentials
from agentvm.errors import InputError
from agentvm.spec.paths import split_copy
from agentvm.text import escaped

MOST_PATHS = 5000
MOST_BYTES = 16 << 20

_SKIPPED_NAMES = (".git", ".DS_Store", "__pycache__")
_LIST_FEWER_FIX = "name only the files that the agent needs"


@dataclass(frozen=True)
class Dotfile:
    content: bytes
    executable: bool


def gather(guest: str, entries: Iterable[str], project: Path) -> dict[PurePosixPath, Dotfile]:
    """Read the listed files and directories, following links. The keys are paths within the guest's home."""
    collector = _FileCollector()
    try:
        for entry in entries:
            source, place = split_copy(entry)
            collector.add(Path.home() / source[2:] if source.startswith("~/") else project / source, place)
    except InputError as error:
        raise InputError(f"guests.{guest}.home: {error.cause}", error.fix) from None
    return collector.files


class _FileCollector:
    def __init__(self) -> None:
        self.files: dict[PurePosixPath, Dotfile] = {}
        self._directories = {PurePosixPath()}
        self._path_count = self._byte_count = 0

    @cached_property
    def _credential_paths(self) -> dict[Path, str]:
        return credentials.real_credential_paths(Path.home())

    def add(self, path: Path, place: PurePosixPath, ancestors: tuple[Path, ...] = ()) -> None:
        """Add a file or directory tree at `place` in the guest's home. `ancestors` is used to detect link loops."""
        self._path_count += 1
        if self._path_count > MOST_PATHS:
            raise InputError(f"has over {MOST_PATHS} files and directories", _LIST_FEWER_FIX)
        _check_names(path, place)
        try:
            real = self._resolve(path)
            mode = real.stat().st_mode
            if real in ancestors:
                raise InputError(f"{_display_path(path)} is a link to a directory that it is in", "remove the link")
            if stat.S_ISDIR(mode):
                for name in sorted(child.name for child in real.iterdir() if child.name not in _SKIPPED_NAMES):
                    self.add(path / name, place / name, (*ancestors, real))
            elif stat.S_ISREG(mode):
                self._store(place, Dotfile(self._read_and_check(path), bool(mode & stat.S_IXUSR)))
            else:
                raise InputError(f"{_display_path(path)} is neither a file nor a directory", _LIST_FEWER_FIX)
        except OSError as error:
            fix = "correct the path or its permissions, or take it off the list"
            raise InputError(f"{_display_path(path)}: {error.strerror}", fix) from None

    def _resolve(self, path: Path) -> Path:
        """Return the real path. Raise if that path, or any link followed to reach it, is a known credential's path."""
        path.stat()  # This raises on a loop of links, which `resolve` handles differently across Python versions.
        real = path.resolve()
        kinds = [credentials.identify_by_path(each) for each in (*_link_targets(path), real)]
        kinds += [kind for secret, kind in self._credential_paths.items() if real.is_relative_to(secret)]
        if kind := next(filter(None, kinds), None):
            raise _credential_error(f"{_display_path(path)} leads to {kind}")
        return real

    def _read_and_check(self, path: Path) -> bytes:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES - self._byte_count + 1)
        self._byte_count += len(content)
        if self._byte_count > MOST_BYTES:
            raise InputError(f"{_display_path(path)} takes it over {MOST_BYTES >> 20} MiB", _LIST_FEWER_FIX)
        if secret := credentials.identify_by_content(content):
            raise _credential_error(f"{_display_path(path)} has {secret}")
        return content

    def _store(self, place: PurePosixPath, file: Dotfile) -> None:
        is_taken = place in self._directories or any(parent in self.files for parent in place.parents)
        if is_taken or self.files.setdefault(place, file) != file:
            raise InputError(f"two things would be at ~/{place} in the guest", "give each a place of its own")
        self._directories.update(place.parents)


def _check_names(path: Path, place: PurePosixPath) -> None:
    """Raise if the source path looks like a credential, or if `place` is not allowed in the guest's home."""
    if kind := credentials.identify_by_path(path):
        raise _credential_error(f"{_display_path(path)} is {kind}")
    if not str(place).isprintable() or "\\" in str(place):
        raise InputError(f"{_display_path(path)} has a backslash or an unprintable character in its name", "rename it")
    if kind := credentials.identify_by_path(place):
        raise _credential_error(f"~/{place} is the place of {kind}")
    if place.parts[:1] == ("work",):
        raise InputError(f"~/{place}: ~/work is for repositories", "choose another place, or use `agentvm push`")


def _link_targets(path: Path) -> Iterator[Path]:
    while path.is_symlink():
        yield (path := path.parent / path.readlink())


def _credential_error(cause: str) -> InputError:
    return InputError(
        f"{cause}, and no credential is copied into a guest",
        "leave it out; `--env NAME` passes a variable to one command, and `agentvm repo add` makes a deploy key",
    )


def _display_path(path: Path) -> str:
    return escaped(bytes("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path))
