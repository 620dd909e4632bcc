"""Turns a view into Podman's options, and checks that Podman added no mounts of its own choosing."""

import csv
import io
from pathlib import Path

from agentvm.errors import FailedError
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.text import escaped

# Podman makes these for each container.
OWN_POINTS = tuple(map(Path, ("/", "/etc/hostname", "/run/.containerenv", "/run/podman-init")))

_KERNEL_TREES = tuple(map(Path, ("/proc", "/sys", "/dev")))


def prepare_sources(view: View, scratch: Path) -> dict[Path, JailMount]:
    """Return the view as plain binds. What only the container has is made under `scratch`."""
    binds: dict[Path, JailMount] = {}
    for number, (path, mount) in enumerate(view.ordered_mounts()):
        parent = next((each for each in path.parents if each in binds), None)
        point = _source(binds[parent]) / path.relative_to(parent) if parent else path
        if mount.kind == "link":
            # Podman cannot make a link in the image's own directories.
            if point.is_relative_to(scratch):
                point.parent.mkdir(parents=True, exist_ok=True)
                point.symlink_to(_source(mount))
            continue
        source = mount.source or _write(scratch / str(number), mount)
        # Podman cannot create a mount point in a read-only directory, and would give others to a subordinate id.
        if point != path:
            _create_mount_point(point, source)
        binds[path] = JailMount("write" if mount.kind in ("write", "scratch") else "read", source)
    return binds


def podman_option(bind: tuple[Path, JailMount]) -> str:
    """Podman reads the option as a line of CSV, so a path may have commas and quotes."""
    (path, mount), line = bind, io.StringIO()
    csv.writer(line).writerow(["type=bind", f"src={mount.source}", f"dst={path}", *["ro"] * (mount.kind == "read")])
    return "--mount=" + line.getvalue().removesuffix("\r\n")


def refuse_unplanned(binds: dict[Path, JailMount], points: set[Path], pid: int) -> None:
    """Raise if the container has any other mount, as containers.conf and Podman's hooks can add."""
    trees = [*_KERNEL_TREES, *(path for path, mount in binds.items() if mount.source == path)]
    for point in sorted(points - {*OWN_POINTS, *binds}):
        # An image may have a link on the way to a mount point, which then has another path.
        inside = Path(f"/proc/{pid}/root{point}")
        if not any(map(point.is_relative_to, trees)) and not any(map(inside.samefile, map(_source, binds.values()))):
            raise FailedError(
                f"Podman also mounted {escaped(bytes(point))} in the container",
                "remove it from containers.conf or mounts.conf, or set CONTAINERS_CONF to a file without it",
            )


def _source(mount: JailMount) -> Path:
    assert mount.source
    return mount.source


def _write(path: Path, mount: JailMount) -> Path:
    if mount.kind == "data":
        path.write_bytes(mount.content)
    else:
        path.mkdir()
    path.chmod(0o755)
    return path


def _create_mount_point(point: Path, source: Path) -> None:
    if not point.exists():
        point.parent.mkdir(parents=True, exist_ok=True)
        point.mkdir() if source.is_dir() else point.touch(exist_ok=False)
