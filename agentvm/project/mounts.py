"""Which of the workstation's directories a guest may share."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from agentvm import data, exposure
from agentvm.errors import InputError
from agentvm.exposure import Stake
from agentvm.guard.policy import claude_directory
from agentvm.project.layout import Project
from agentvm.spec import Machine, Mount, Stack
from agentvm.spec.paths import split_copy


def source_of(project: Project, mount: Mount) -> Path:
    return Path(os.path.realpath(project.root / Path(mount.path).expanduser()))


def checked_sources(project: Project, machine: Machine) -> dict[Mount, Path]:
    """Asked again at each start, since a link may have changed."""
    return {mount: _checked(project, machine.name, mount) for mount in machine.mounts or ()}


def check_stack(project: Project, stack: Stack) -> None:
    mounts = [(name, mount) for name, guest in stack.guests.items() for mount in guest.mounts]
    writable = [_checked(project, name, mount) for name, mount in mounts if mount.writable]
    for name, mount in mounts:
        _checked(project, name, mount)
        _refuse_below(project, f"guests.{name}.mounts", mount.path, writable)
    for name, guest in stack.guests.items():
        for typed, _ in map(split_copy, guest.home):
            _refuse_below(project, f"guests.{name}.home", typed, writable, copied=True)


def place_of(project: Project, machine: Machine, directory: Path) -> PurePosixPath | None:
    """Where the guest has this directory, if it does."""
    sources = {source_of(project, mount): mount for mount in machine.mounts or ()}
    if not (source := next((each for each in (directory, *directory.parents) if each in sources), None)):
        return None
    return sources[source].place / directory.relative_to(source)


def _checked(project: Project, guest: str, mount: Mount) -> Path:
    source = source_of(project, mount)
    if not source.is_dir():
        raise InputError(f"guests.{guest}.mounts: {mount.path} is not a directory", "make it, or take it off the list")
    if reason := exposure.objection(source, *_stakes(project, mount.writable)):
        raise InputError(f"guests.{guest}.mounts: {mount.path} {reason}", "share only the directory that is needed")
    return source


def _stakes(project: Project, writable: bool) -> Iterator[Stake]:
    yield Stake("the stack", [project.root / name for name in ("stacks", "firewall", ".agentvm", ".git")], in_part=True)
    if writable:
        own = [Path(sys.prefix), Path(__file__).parents[1], data.CLOUD_INIT, project.root / ".venv"]
        yield Stake("agentvm's code", own, in_part=True)
        yield Stake("Claude Code's settings", [claude_directory()], in_part=True)


def _refuse_below(project: Project, key: str, typed: str, writable: Sequence[Path], *, copied: bool = False) -> None:
    """A guest could swap any part of such a path for a link, and be given whatever that names."""
    links, end = exposure.trace(project.root / Path(typed).expanduser())
    for directory in writable:
        # A copy follows the links inside it too.
        if any(directory in step.parents for step in (*links, end)) or (copied and directory.is_relative_to(end)):
            raise InputError(f"{key}: {typed} overlaps {directory}, which a guest can write", "move it out of there")
