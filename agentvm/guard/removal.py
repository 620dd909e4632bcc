"""The rule against deleting a repository, a directory above one, its commits, or all of a checkout's files."""

import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path

from agentvm.guard.denial import CHANGED_FILES, EVERY_FILE, DeniedError, UncheckableError
from agentvm.guard.shell import Command

MAX_SEARCHED_ENTRIES = 200_000

_TEMPORARY = re.compile(r"(/private)?(/var)?/(tmp|folders)/")
# Git leaves lock files and temporary files behind when it is killed, and deleting those loses nothing.
_HISTORY = re.compile(r"(.*)/\.git/(?!.*(\.lock|/tmp_\w+)$)(objects|refs(?!/remotes)|logs|packed-refs|HEAD)(/.*)?")
_DOWNLOADED = ("node_modules", "site-packages")


def check_removal(command: Command, paths: list[str], *, recursive: bool) -> None:
    """Check the deletion of the paths. With `recursive`, a directory is deleted with all that it holds."""
    removed = set()
    for path in filter(None, paths):
        if CHANGED_FILES in path:
            _check_discarding(command, command.resolve("."))
        elif path.endswith(EVERY_FILE):
            check_emptying(command, os.path.dirname(path))
        elif not os.path.islink(os.path.join(command.shell.cwd, path)):
            removed.add(real := command.resolve(path))
            if (history := _HISTORY.fullmatch(real)) and not _is_disposable(command, history[1]):
                raise DeniedError("git", f"{path} is part of a repository's history. Ask the user to delete it.")
            if recursive:
                check_emptying(command, path)
    for directory in {os.path.dirname(path) for path in removed if recursive}:
        if _is_repository(directory):
            visible = {os.path.join(directory, name) for name in os.listdir(directory) if not name.startswith(".")}
            if len(visible) > 1 and all(path in removed or os.path.islink(path) for path in visible):
                _check_discarding(command, directory)


def check_emptying(command: Command, path: str) -> None:
    if repository := kept_repository_in(command, path):
        raise DeniedError("git", f"this deletes the repository {repository} and its commits. Ask the user to do it.")


def kept_repository_in(command: Command, path: str) -> str | None:
    """Return a repository at or below the path that the agent may not delete, or None if there is none."""
    directory = command.resolve(path)
    if not os.path.isdir(directory):
        return None
    if (current := _current_repository(command)) and current.is_relative_to(directory):
        return str(current)
    return None if _is_disposable(command, directory) else _search(directory)


def _check_discarding(command: Command, directory: str) -> None:
    own = command.shell.files.usable_checkout
    if not (own and own.contains(directory)) and not _is_scratch(command, directory):
        raise DeniedError("git", "this deletes uncommitted work, as `git clean` does. Name the files to delete.")


def _current_repository(command: Command) -> Path | None:
    """Return the checkout in which the call starts. It is the user's project, even if it is in /tmp or hidden."""
    start = Path(os.path.realpath(command.shell.starting_directory))
    return next((place for place in (start, *start.parents) if os.path.lexists(place / ".git")), None)


def _is_disposable(command: Command, directory: str) -> bool:
    """Return whether a repository here is a temporary clone, a program's cache, or a dependency of another checkout."""
    home, path = Path.home().resolve(), Path(directory)
    is_nested = any(os.path.lexists(parent / ".git") for parent in path.parents if not home.is_relative_to(parent))
    return (is_nested and path != _current_repository(command)) or _is_scratch(command, directory)


def _is_scratch(command: Command, directory: str) -> bool:
    home, path, current = Path.home().resolve(), Path(directory), _current_repository(command)
    if current and current != home and path.is_relative_to(current):
        return False
    if not path.is_relative_to(home):
        return bool(_TEMPORARY.match(directory))
    # A hidden directory belongs to a program, unless it is itself a checkout, as ~/.dotfiles is.
    return "/." in directory.removeprefix(str(home)) and not (path.parent == home and _is_repository(directory))


def _search(top: str) -> str | None:
    waiting, seen = deque([top]), 0
    while waiting:
        if _is_repository(directory := waiting.popleft()):
            return directory
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if (seen := seen + 1) > MAX_SEARCHED_ENTRIES:
                    raise UncheckableError(f"{top} is too large to search for repositories")
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _DOWNLOADED:
                    waiting.append(entry.path)
    return None


def _is_repository(directory: str) -> bool:
    is_bare = all(os.path.exists(f"{directory}/{name}") for name in ("HEAD", "objects", "refs"))
    return is_bare or os.path.lexists(f"{directory}/.git")
