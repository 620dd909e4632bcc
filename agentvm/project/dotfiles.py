"""The user's own files that `guests.<name>.home` names, read and checked."""

import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from agentvm import credentials
from agentvm.errors import InputError
from agentvm.spec.paths import split_copy
from agentvm.text import escaped

MOST_PATHS = 5000
MOST_BYTES = 16 << 20

_LEFT_OUT = (".git", ".DS_Store", "__pycache__")
_NAME_LESS = "name only the files that the agent needs"


@dataclass(frozen=True)
class Dotfile:
    content: bytes
    executable: bool


def gather(guest: str, entries: Iterable[str], project: Path) -> dict[PurePosixPath, Dotfile]:
    """By their places in the guest's home directory. Links are followed."""
    gathering = _Gathering()
    try:
        for entry in entries:
            source, place = split_copy(entry)
            gathering.add(Path.home() / source[2:] if source.startswith("~/") else project / source, place)
    except InputError as error:
        raise InputError(f"guests.{guest}.home: {error.cause}", error.fix) from None
    return gathering.files


class _Gathering:
    def __init__(self) -> None:
        self.files: dict[PurePosixPath, Dotfile] = {}
        self._directories = {PurePosixPath()}
        self._secret_places = credentials.real_places(Path.home())
        self._paths = self._bytes = 0

    def add(self, path: Path, place: PurePosixPath, above: tuple[Path, ...] = ()) -> None:
        """`above` has the directories that led here."""
        self._paths += 1
        if self._paths > MOST_PATHS:
            raise InputError(f"has over {MOST_PATHS} files and directories", _NAME_LESS)
        _check_place(path, place)
        try:
            real = self._resolved(path)
            mode = real.stat().st_mode
            if real in above:
                raise InputError(f"{_shown(path)} is a link to a directory that it is in", "remove the link")
            if stat.S_ISDIR(mode):
                for name in sorted(child.name for child in real.iterdir() if child.name not in _LEFT_OUT):
                    self.add(path / name, place / name, (*above, real))
            elif stat.S_ISREG(mode):
                self._put(place, Dotfile(self._read(path), bool(mode & stat.S_IXUSR)))
            else:
                raise InputError(f"{_shown(path)} is neither a file nor a directory", _NAME_LESS)
        except OSError as error:
            raise InputError(f"{_shown(path)}: {error.strerror}", "mend that, or take it off the list") from None

    def _resolved(self, path: Path) -> Path:
        path.stat()  # Refuses a loop of links, on which `resolve` differs between Python's versions.
        real = path.resolve()
        known = (kind for place, kind in self._secret_places.items() if real.is_relative_to(place))
        if kind := next(filter(None, [*map(credentials.by_name, _hops(path)), credentials.by_name(real), *known]), ""):
            raise _refusal(f"{_shown(path)} leads to {kind}")
        return real

    def _read(self, path: Path) -> bytes:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES - self._bytes + 1)
        self._bytes += len(content)
        if self._bytes > MOST_BYTES:
            raise InputError(f"{_shown(path)} takes it over {MOST_BYTES >> 20} MiB", _NAME_LESS)
        if secret := credentials.by_content(content):
            raise _refusal(f"{_shown(path)} has {secret}")
        return content

    def _put(self, place: PurePosixPath, file: Dotfile) -> None:
        is_taken = place in self._directories or any(parent in self.files for parent in place.parents)
        if is_taken or self.files.setdefault(place, file) != file:
            raise InputError(f"two things would be at ~/{place} in the guest", "give each a place of its own")
        self._directories.update(place.parents)


def _check_place(path: Path, place: PurePosixPath) -> None:
    if kind := credentials.by_name(path):
        raise _refusal(f"{_shown(path)} is {kind}")
    if not str(place).isprintable() or "\\" in str(place):
        raise InputError(f"{_shown(path)} has a backslash or an unprintable character in its name", "rename it")
    if kind := credentials.by_name(place):
        raise _refusal(f"~/{place} is the place of {kind}")
    if place.parts[:1] == ("work",):
        raise InputError(f"~/{place}: ~/work is for repositories", "choose another place, or use `agentvm push`")


def _hops(path: Path) -> Iterator[Path]:
    """Where each of a chain of links points."""
    while path.is_symlink():
        yield (path := path.parent / path.readlink())


def _refusal(cause: str) -> InputError:
    return InputError(
        f"{cause}, and no credential is copied into a guest",
        "leave it out; `--env NAME` passes a variable to one command, and `agentvm repo add` makes a deploy key",
    )


def _shown(path: Path) -> str:
    return escaped(bytes("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path))
