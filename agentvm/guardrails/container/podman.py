"""Finds Podman, and gets the container's image ready."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agentvm import process, progress
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.guardrails.jail.view import links_in
from agentvm.text import tail

INSTALL = "sudo apt install podman uidmap catatonit fuse-overlayfs"
# A container on another computer, or in a VM, would have neither these mounts nor this network.
PODMAN = ["podman", "--remote=false", "--log-level=error"]

CONTAINERFILE = Path(__file__).with_name("Containerfile")


@dataclass(frozen=True)
class Image:
    id: str
    variables: dict[str, str]


def default_image_name() -> str:
    """Return a name that changes with the Containerfile, so that a release with another one builds it anew."""
    return f"localhost/agentvm:{hashlib.sha256(CONTAINERFILE.read_bytes()).hexdigest()[:12]}"


def settings_paths() -> list[Path]:
    """Return the user's own settings for Podman, which name programs that it runs outside the container."""
    directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers")
    variables = ("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF")
    return [
        directory,
        *links_in(directory),
        *(Path("/", os.environ[name]) for name in variables if os.environ.get(name)),
    ]


def require_rootless() -> None:
    if missing := [name for name in ("podman", "newuidmap") if not shutil.which(name)]:
        raise FailedError(f"the container needs {' and '.join(missing)}", INSTALL)
    if os.geteuid() == 0:
        raise FailedError("root's containers are not rootless", "run `agentvm container` as an ordinary user")
    result = process.run([*PODMAN, "unshare", "cat", "/proc/self/uid_map"], check=False, cwd=Path("/"), timeout=120)
    if result.returncode:
        raise FailedError(f"rootless Podman does not work: {tail(result.stderr, 3)}", "make `podman unshare true` work")
    if len(result.stdout.splitlines()) < 2:
        raise FailedError(
            "your user has no subordinate ids, which rootless Podman needs",
            "choose a range that is not in /etc/subuid or /etc/subgid, then run: sudo usermod"
            ' --add-subuids FIRST-LAST --add-subgids FIRST-LAST "$USER" && podman system migrate',
        )


def ready_image(name: str | None, *, rebuild: bool) -> Image:
    """Return the named image, pulling it if it is missing. With no name, build the default one if it is missing."""
    if name is not None and (not name or name.startswith("-")):
        raise InputError(f"--image: {name!r} is not an image's name", "write one like docker.io/library/node:22")
    if not rebuild and (image := _inspect(name or default_image_name())):
        return image
    if name:
        if process.attach([*PODMAN, "pull", "--", name], output=sys.stderr.buffer, cwd=Path("/")):
            raise UnreachableError(f"the image {name} could not be pulled", "write its full name, or build it first")
    else:
        _build_default(rebuild)
    if not (image := _inspect(name or default_image_name())):
        raise InputError(f"--image: Podman does not list {name}", "use a name that `podman images` shows")
    return image


def _build_default(rebuild: bool) -> None:
    progress.say("Building the container's image. This takes a few minutes, once.")
    options = ["--pull-always", "--no-cache"] if rebuild else []
    with tempfile.TemporaryDirectory() as empty:
        command = [*PODMAN, "build", *options, "--network=host", f"--tag={default_image_name()}"]
        if process.attach([*command, f"--file={CONTAINERFILE}", empty], output=sys.stderr.buffer, cwd=Path("/")):
            fix = "check that Docker Hub and Debian can be reached, or name your own image with --image"
            raise UnreachableError("the container's image could not be built", fix)


def _inspect(name: str) -> Image | None:
    result = process.run([*PODMAN, "image", "inspect", "--", name], check=False, cwd=Path("/"), timeout=120)
    if result.returncode:
        return None
    found = json.loads(result.stdout)[0]
    return Image(found["Id"], dict(entry.partition("=")[::2] for entry in found["Config"].get("Env") or ()))
