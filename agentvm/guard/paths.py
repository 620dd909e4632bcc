"""Checks whether a path leads to a protected file, directly or through `..` and symbolic links."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from agentvm.guard import policy
from agentvm.guard.checkout import OwnCheckout
from agentvm.guard.denial import UNKNOWN, DeniedError

_MAX_LINKS = 40
# The guard knows in which directory these programs run a command. Another may run it anywhere, even on another host.
_FOLLOWED_CALLERS = (
    "sh bash dash zsh source . eval exec command builtin env time timeout nice nohup xargs git"
    " { ! if then elif else while until do"
)

_ANY_HOME = f"(?:/home/[^/]+|/[Uu]sers/[^/]+|/root|.*{UNKNOWN})"
_IN_HOME = "|".join(re.escape(path.rstrip("/")) for path in policy.home_credentials(workstation=not policy.IN_GUEST))
_CREDENTIAL = re.compile(f"(?:{_ANY_HOME}/(?:{_IN_HOME})|.*/{re.escape(policy.PROJECT_STATE)})(?:/|$)", re.DOTALL)
_PUBLIC_KEY_PATH = re.compile(f"[^{UNKNOWN}]*/\\.ssh/[\\w*][\\w.@*-]*\\.pub")
_PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa|sk)-\S+ [^\n]*\n*")
_SETTING_NAMES = "|".join(map(re.escape, (*policy.SETTING_DIRECTORIES, *policy.SETTING_FILES)))
_NO_SETTING = re.escape(f"{policy.CODEX_WORKTREES}/")
_SETTING = re.compile(rf"/(?!{_NO_SETTING})(?:{_SETTING_NAMES}|\.git/modules/.+/(?:hooks|config))(?:/|$)")


class FileSystem:
    """The real file system, plus the links and files that earlier commands in the checked script would create."""

    def __init__(self, checkout: OwnCheckout | None) -> None:
        self.links: dict[str, str] = {}
        self.written: dict[str, str] = {}
        self.checkout, self.has_left_checkout = checkout, False
        self._programs: list[str] = []

    @property
    def usable_checkout(self) -> OwnCheckout | None:
        """The run's own checkout, if the program being checked is known to work in it."""
        is_followed = set(self._programs[:-1]) <= set(_FOLLOWED_CALLERS.split())
        return self.checkout if is_followed and not self.has_left_checkout else None

    @contextmanager
    def running(self, program: str) -> Iterator[None]:
        """Record that the program is being checked, and so is the caller of any program that is checked meanwhile."""
        self._programs.append(program)
        try:
            yield
        finally:
            self._programs.pop()

    @contextmanager
    def anywhere(self) -> Iterator[None]:
        """Check paths that the program may not take as files of the working directory."""
        with self.running(UNKNOWN), self.running(UNKNOWN):
            yield

    def enter(self, directory: str, cwd: str) -> None:
        """Record a change of directory. Programs differ on whether they apply `..` before or after following a link."""
        forms = (directory, os.path.normpath(os.path.join(cwd, directory)))
        own = self.checkout
        if own and (UNKNOWN in directory or not all(own.contains(self.resolve(form, cwd)) for form in forms)):
            self.leave_checkout()

    def leave_checkout(self) -> None:
        """Record that the command may act outside the run's own checkout, so that it gets no exception to the rules."""
        self.has_left_checkout = True

    def check_read(self, path: str, cwd: str, *, recursive: bool = False) -> None:
        """Deny reading a credential file. With `recursive`, also deny reading a directory that contains one."""
        if self._is_public_key(path, cwd):
            return
        self.check_list(path, cwd)
        for name in self._equivalent_paths(path, cwd):
            # A directory named .env is a Python virtual environment, which holds no secrets.
            if policy.is_env_file(name.rpartition("/")[2]) and not (os.path.isdir(name) or self._is_own(path, cwd)):
                raise _credential_denial(path)
            if recursive and _contains_protected_path(name, self._credential_paths):
                raise DeniedError("credentials", f"{path} contains credentials. Name a more specific directory.")

    def check_list(self, path: str, cwd: str) -> None:
        """Deny a path at or under a known credential location, even for a program that only lists file names."""
        for name in self._equivalent_paths(path, cwd):
            if _CREDENTIAL.match(name) or _with_slash(name).startswith(self._credential_paths):
                raise _credential_denial(path)

    def check_write(self, path: str, cwd: str, *, recursive: bool = False) -> None:
        """Deny changing a credential, hook or setting. With `recursive`, also deny a directory that contains one."""
        self.check_list(path, cwd)
        protected = self._setting_paths + self._credential_paths
        for name in self._equivalent_paths(path, cwd):
            if _SETTING.search(name) or _with_slash(name).startswith(self._setting_paths):
                raise DeniedError("settings", f"{path} is a hook, a setting or the audit log. Ask the user to edit it.")
            if recursive and (name.endswith(("/.git", "/.claude")) or _contains_protected_path(name, protected)):
                raise DeniedError("settings", f"{path} contains hooks, settings or credentials. Leave it in place.")

    def contains_credentials(self, path: str, cwd: str) -> bool:
        return any(_contains_protected_path(name, self._credential_paths) for name in self._equivalent_paths(path, cwd))

    def read_text(self, path: str, cwd: str) -> str:
        """Return the file's contents, or UNKNOWN if the file is missing, large or not text."""
        real = self.resolve(path, cwd)
        if real in self.written:
            return self.written[real]
        with suppress(OSError, ValueError):
            if real == os.devnull or (os.path.isfile(real) and 0 < os.path.getsize(real) < 1 << 16):
                return Path(real).read_text()
        return UNKNOWN

    def resolve(self, path: str, cwd: str) -> str:
        return self._follow_links(path, cwd)[-1]

    def _is_public_key(self, path: str, cwd: str) -> bool:
        """Return whether the path is a .pub file in .ssh that holds nothing but a public key, or does not exist."""
        if not all(map(_PUBLIC_KEY_PATH.fullmatch, self._equivalent_paths(path, cwd))):
            return False
        return not os.path.exists(self.resolve(path, cwd)) or bool(_PUBLIC_KEY.fullmatch(self.read_text(path, cwd)))

    def _is_own(self, path: str, cwd: str) -> bool:
        own = self.usable_checkout
        return bool(own and UNKNOWN not in path and all(map(own.wrote, self._equivalent_paths(path, cwd))))

    def _equivalent_paths(self, path: str, cwd: str) -> set[str]:
        return {_fold_case_on_macos(name) for name in self._follow_links(path, cwd)}

    def _follow_links(self, path: str, cwd: str) -> list[str]:
        """Resolve links one by one and return each form of the path, as any may be protected. The real path is last."""
        names: list[str] = []
        here, remaining = "", os.path.join(cwd, path).split("/")[::-1]
        while remaining and len(names) < _MAX_LINKS:
            part = remaining.pop()
            if part == "..":
                here = here.rpartition("/")[0]
            elif part not in ("", "."):
                if target := self._link_target(f"{here}/{part}", cwd):
                    names.append(os.path.normpath("/".join([here, part, *remaining[::-1]])))
                    here = "" if target.startswith("/") else here
                    remaining += target.split("/")[::-1]
                else:
                    here += f"/{part}"
        return [*names, here or "/"]

    def _link_target(self, path: str, cwd: str) -> str | None:
        # Simulate the links under /proc: the real ones describe the guard's process, not the command being checked.
        if path.startswith("/proc/"):
            return {"root": "/", "cwd": cwd}.get(re.sub(r"^/proc/[^/]+/(task/[^/]+/)?", "", path))
        try:
            return self.links.get(path) or os.readlink(path)
        except (OSError, ValueError):
            return None

    @cached_property
    def _credential_paths(self) -> tuple[str, ...]:
        return self._path_prefixes(policy.credential_paths())

    @cached_property
    def _setting_paths(self) -> tuple[str, ...]:
        return self._path_prefixes(policy.setting_paths())

    def _path_prefixes(self, places: list[Path]) -> tuple[str, ...]:
        return tuple(_with_slash(name) for place in places for name in self._equivalent_paths(str(place), "/"))


def _contains_protected_path(directory: str, prefixes: tuple[str, ...]) -> bool:
    is_home = directory == _fold_case_on_macos(str(Path.home()))
    return is_home or any(path.startswith(_with_slash(directory)) and os.path.lexists(path[:-1]) for path in prefixes)


def _with_slash(path: str) -> str:
    return path.rstrip("/") + "/"


def _fold_case_on_macos(path: str) -> str:
    return path.lower() if sys.platform == "darwin" else path


def _credential_denial(path: str) -> DeniedError:
    return DeniedError("credentials", f"{path} may hold credentials. Ask the user for what you need from it.")
