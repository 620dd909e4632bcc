"""Whether a path, however it is spelt, leads to something that the policy protects."""

import os
import re
import sys
from functools import cached_property
from pathlib import Path

from agentvm.guard import policy
from agentvm.guard.denial import UNKNOWN, DeniedError

_MOST_LINKS = 40


def _any_of(*names: str) -> str:
    return f"(?:{'|'.join(map(re.escape, names))})"


_A_HOME = f"(?:/home/[^/]+|/[Uu]sers/[^/]+|/root|.*{UNKNOWN})"
_IN_A_HOME = _any_of(*(place.rstrip("/") for place in policy.home_places(workstation=not policy.IN_GUEST)))
_CREDENTIAL = re.compile(f"(?:{_A_HOME}/{_IN_A_HOME}|.*/{_any_of(policy.PROJECT_KEYS)})(?:/|$)", re.DOTALL)
_SETTING = re.compile(
    f"/(?:{_any_of(*policy.SETTING_DIRECTORIES, *policy.SETTING_FILES)}|\\.git/modules/.+/(?:hooks|config))(?:/|$)"
)


class Files:
    """The file system as a command line will find it: the real one, with what the line has made so far."""

    def __init__(self) -> None:
        self.links: dict[str, str] = {}
        self.written: dict[str, str] = {}

    def check_read(self, path: str, cwd: str, *, tree: bool = False) -> None:
        """`tree` is for a program that reads all that is below the path."""
        self.check_look(path, cwd)
        for name in self._names(path, cwd):
            # A directory of that name is a virtual environment.
            if policy.is_env_file(name.rpartition("/")[2]) and not os.path.isdir(name):
                raise _credential(path)
            if tree and self._holds(name, self._credentials):
                raise DeniedError("credentials", f"{path} has credentials below it. Name a narrower directory.")

    def check_look(self, path: str, cwd: str) -> None:
        """For a program that sees names and not contents."""
        for name in self._names(path, cwd):
            if _CREDENTIAL.match(name) or _prefix(name).startswith(self._credentials):
                raise _credential(path)

    def check_write(self, path: str, cwd: str, *, tree: bool = False) -> None:
        """`tree` is for a program that removes or replaces all that is below the path."""
        self.check_look(path, cwd)
        for name in self._names(path, cwd):
            if _SETTING.search(name) or _prefix(name).startswith(self._settings):
                raise DeniedError("settings", f"{path} is a hook, a setting or the audit log. Ask the user to edit it.")
            if tree and (name.endswith(("/.git", "/.claude")) or self._holds(name, self._settings + self._credentials)):
                raise DeniedError("settings", f"{path} has hooks, settings or credentials below it. Leave it in place.")

    def has_credentials(self, path: str, cwd: str) -> bool:
        return any(self._holds(name, self._credentials) for name in self._names(path, cwd))

    def text(self, path: str, cwd: str) -> str:
        """What is in a file, if that is known and short."""
        real = self.resolve(path, cwd)
        try:
            if real in self.written:
                return self.written[real]
            if real == os.devnull or (os.path.isfile(real) and 0 < os.path.getsize(real) < 1 << 16):
                return Path(real).read_text()
        except (OSError, ValueError):
            pass
        return UNKNOWN

    def resolve(self, path: str, cwd: str) -> str:
        return self._follow(path, cwd)[-1]

    def _names(self, path: str, cwd: str) -> set[str]:
        return {_folded(name) for name in self._follow(path, cwd)}

    def _follow(self, path: str, cwd: str) -> list[str]:
        """The path before each link in it is followed, and at last the real one: a protected name may be a link."""
        names: list[str] = []
        here, ahead = "", os.path.join(cwd, path).split("/")[::-1]
        while ahead and len(names) < _MOST_LINKS:
            part = ahead.pop()
            if part == "..":
                here = here.rpartition("/")[0]
            elif part not in ("", "."):
                if target := self._link(f"{here}/{part}", cwd):
                    names.append(os.path.normpath("/".join([here, part, *ahead[::-1]])))
                    here = "" if target.startswith("/") else here
                    ahead += target.split("/")[::-1]
                else:
                    here += f"/{part}"
        return [*names, here or "/"]

    def _link(self, path: str, cwd: str) -> str | None:
        # These would be the guard's own, and not the command's.
        if path.startswith("/proc/"):
            return {"root": "/", "cwd": cwd}.get(re.sub(r"^/proc/[^/]+/(task/[^/]+/)?", "", path))
        try:
            return self.links.get(path) or os.readlink(path)
        except (OSError, ValueError):
            return None

    @cached_property
    def _credentials(self) -> tuple[str, ...]:
        return self._prefixes(policy.credentials())

    @cached_property
    def _settings(self) -> tuple[str, ...]:
        return self._prefixes(policy.settings())

    def _prefixes(self, places: list[Path]) -> tuple[str, ...]:
        return tuple(_prefix(name) for place in places for name in self._names(str(place), "/"))

    @staticmethod
    def _holds(directory: str, places: tuple[str, ...]) -> bool:
        return any(place.startswith(_prefix(directory)) and os.path.lexists(place[:-1]) for place in places) or (
            directory == _folded(str(Path.home()))
        )


def _prefix(path: str) -> str:
    """What the path, and all below it, start with."""
    return path.rstrip("/") + "/"


def _folded(path: str) -> str:
    return path.lower() if sys.platform == "darwin" else path


def _credential(path: str) -> DeniedError:
    return DeniedError("credentials", f"{path} may hold credentials. Ask the user for what you need from it.")
