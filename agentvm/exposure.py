"""Decides whether sharing a directory with an agent, in a sandbox or a guest, would expose sensitive files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from agentvm.credentials import real_credential_paths
from agentvm.guard.policy import agent_directories

_SYSTEM_DIRECTORIES = ("/usr", "/etc", "/proc", "/sys", "/dev", "/run", "/tmp")
_SERVICE_SOCKETS = ("/tmp/.X11-unix", "/run/dbus/system_bus_socket", "/run/docker.sock")
_MAX_LINKS = 40


class SensitivePlaces(NamedTuple):
    description: str
    places: Iterable[Path]
    refuse_inside: bool = False  # A path that contains a place is always refused. If true, so is a path inside one.


def reason_not_to_share(path: Path, *more: SensitivePlaces) -> str | None:
    """Return why `path` must not be shared with an agent, or None if it may be. Symbolic links are followed."""
    real, directories = real_path(path), platformdirs.PlatformDirs("agentvm")
    state = [directories.user_state_path, directories.user_data_path, directories.user_cache_path]
    state += [parent for parent in (real, *real.parents) if parent.name == ".agentvm"]
    defaults = [
        SensitivePlaces("your home", [Path.home()]),
        SensitivePlaces("an agent's own files", agent_directories()),
        SensitivePlaces("agentvm's state", state, refuse_inside=True),
        SensitivePlaces("credentials", real_credential_paths(Path.home()), refuse_inside=True),
        SensitivePlaces("the system's files", map(Path, _SYSTEM_DIRECTORIES)),
        SensitivePlaces("sockets that can act as you", service_sockets()),
    ]
    for description, places, refuse_inside in (*defaults, *more):
        for place in places:
            links, end = follow_links(place)
            if any(step.is_relative_to(real) for step in (*links, end)) or (refuse_inside and real.is_relative_to(end)):
                return f"would expose {description} ({place})"
    return None


def service_sockets() -> list[Path]:
    """Return the socket paths of services that act with the user's rights: the SSH agent, X11, D-Bus and Docker."""
    from_environment = [os.environ.get(name) for name in ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")]
    return [Path(path).absolute() for path in (*from_environment, *_SERVICE_SOCKETS) if path]


def follow_links(path: Path) -> tuple[list[Path], Path]:
    """Resolve an absolute path, which need not exist. Return the symbolic links that were followed and the result."""
    links: list[Path] = []
    resolved, parts = Path("/"), list(path.parts)
    while parts:
        step = Path(os.path.normpath(resolved / parts.pop(0)))
        if os.path.islink(step) and len(links) < _MAX_LINKS:  # noqa: PTH114 - Path.is_symlink() can raise.
            links.append(step)
            parts[:0] = step.readlink().parts
        else:
            resolved = step
    return links, resolved


def real_path(path: Path) -> Path:
    return follow_links(path)[1]
