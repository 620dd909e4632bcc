"""Directories that an agent must not be given, in a jail or as a shared folder."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from agentvm.credentials import real_places
from agentvm.guard.policy import claude_directory

_SYSTEM = ("/usr", "/etc", "/proc", "/sys", "/dev", "/run", "/tmp")
_SERVICES = ("/tmp/.X11-unix", "/run/dbus/system_bus_socket", "/run/docker.sock")
_MOST_LINKS = 40


class Stake(NamedTuple):
    what: str
    places: Iterable[Path]
    in_part: bool = False  # Whether a part of it is as bad as the whole.


def objection(path: Path, *more: Stake) -> str | None:
    """Why not this path, by its real name or through any link on the way to what is at stake."""
    real = trace(path)[1]
    own = [
        place("agentvm")
        for place in (platformdirs.user_state_path, platformdirs.user_data_path, platformdirs.user_cache_path)
    ]
    own += [parent for parent in (real, *real.parents) if parent.name == ".agentvm"]
    stakes = [
        Stake("your home", [Path.home()]),
        Stake("Claude Code's own files", [claude_directory()]),
        Stake("agentvm's state", own, in_part=True),
        Stake("credentials", real_places(Path.home()), in_part=True),
        Stake("the system's files", map(Path, _SYSTEM)),
        Stake("sockets that act for you", sockets()),
    ]
    for what, places, in_part in (*stakes, *more):
        for place in places:
            links, end = trace(place)
            if any(step.is_relative_to(real) for step in (*links, end)) or (in_part and real.is_relative_to(end)):
                return f"would expose {what} ({place})"
    return None


def sockets() -> list[Path]:
    """Where the programs listen that would act for the user."""
    named = [os.environ.get(name) for name in ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")]
    return [Path(path).absolute() for path in (*named, *_SERVICES) if path]


def trace(path: Path) -> tuple[list[Path], Path]:
    """Every symbolic link on the way to an absolute path, and where the way ends, whether or not that exists."""
    links: list[Path] = []
    here, ahead = Path("/"), list(path.parts)
    while ahead:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if os.path.islink(step) and len(links) < _MOST_LINKS:  # noqa: PTH114 - Path's raises where it may not look.
            links.append(step)
            ahead[:0] = step.readlink().parts
        else:
            here = step
    return links, here
