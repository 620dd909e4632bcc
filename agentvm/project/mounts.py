"""Checking which of the workstation's directories may be mounted in a guest."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from agentvm import data, exposure
from agentvm.errors import InputError
from agentvm.exposure import SensitivePlaces
from agentvm.guard.policy import agent_directories
from agentvm.project.layout import Project
from agentvm.spec import Machine, Mount, Stack
from agentvm.spec.paths import script_file, split_copy


def _real_source(project: Project, mount: Mount) -> Path:
    return Path(os.path.realpath(project.root / Path(mount.path).expanduser()))


def checked_sources(project: Project, machine: Machine) -> dict[Mount, Path]:
    """Validate the machine's mounts and return their real paths. Call this at each VM start: symlinks can change."""
    return {mount: _checked_source(project, machine.name, mount) for mount in machine.mounts or ()}


def check_stack(project: Project, stack: Stack) -> None:
    """Raise if a guest's `mounts` or `home` would let guests read or change something that they must not."""
    mounts = [(name, mount) for name, guest in stack.guests.items() for mount in guest.mounts]
    writable = [_checked_source(project, name, mount) for name, mount in mounts if mount.writable]
    for name, mount in mounts:
        _checked_source(project, name, mount)
        _refuse_overlap(project, f"guests.{name}.mounts", mount.path, writable)
    for name, guest in stack.guests.items():
        for path, _ in map(split_copy, guest.home):
            _refuse_overlap(project, f"guests.{name}.home", path, writable, copied=True)
        if script := script_file(guest.setup):
            _refuse_overlap(project, f"guests.{name}.setup", script, writable)
    # Whoever can edit these files is root in every machine that is baked from then on, including the gateway.
    for key, file in (("setup", stack.template.setup_file), ("cloud_config", stack.template.cloud_config)):
        if file:
            _refuse_overlap(project, f"template.{key}", file, writable)


def place_of(project: Project, machine: Machine, directory: Path) -> PurePosixPath | None:
    """Return the path at which a workstation directory appears in the guest, or None if it is not mounted."""
    sources = {_real_source(project, mount): mount for mount in machine.mounts or ()}
    if not (source := next((each for each in (directory, *directory.parents) if each in sources), None)):
        return None
    return sources[source].place / directory.relative_to(source)


def _checked_source(project: Project, guest: str, mount: Mount) -> Path:
    source = _real_source(project, mount)
    if not source.is_dir():
        raise InputError(f"guests.{guest}.mounts: {mount.path} is not a directory", "make it, or take it off the list")
    stack_paths = [project.root / name for name in ("stacks", "firewall", ".agentvm", ".git")]
    protected = [SensitivePlaces("the stack", stack_paths, refuse_inside=True)]
    if mount.writable:
        code = [Path(sys.prefix), Path(__file__).parents[1], data.CLOUD_INIT, project.root / ".venv"]
        protected.append(SensitivePlaces("agentvm's code", code, refuse_inside=True))
        protected.append(SensitivePlaces("an agent's settings", agent_directories(), refuse_inside=True))
    if reason := exposure.reason_not_to_share(source, *protected):
        raise InputError(f"guests.{guest}.mounts: {mount.path} {reason}", "share only the directory that is needed")
    return source


def _refuse_overlap(project: Project, key: str, path: str, writable: Sequence[Path], *, copied: bool = False) -> None:
    """Raise if a path passes through a directory that a guest can write, since the guest could plant a link there."""
    links, end = exposure.follow_links(project.root / Path(path).expanduser())
    for directory in writable:
        # A directory to be copied must not contain a writable mount either, since copying follows the links inside.
        if any(directory in step.parents for step in (*links, end)) or (copied and directory.is_relative_to(end)):
            raise InputError(f"{key}: {path} overlaps {directory}, which a guest can write", "move it out of there")
