"""Pinned downloads. pins.json holds each download's URL and checksum, read from its publisher on first use.

apt's packages cannot be pinned, so patches.json records only when the user last asked to update them.
"""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import AwareDatetime, BaseModel, TypeAdapter

from agentvm import files, formats
from agentvm.errors import InputError, UnreachableError
from agentvm.project import web
from agentvm.project.layout import Project
from agentvm.spec import Download

NODE_RELEASES = "https://nodejs.org/dist"

_PINS = TypeAdapter(dict[str, Download])
_NODE_FILE = r"node-v(?P<version>\d+\.\d+\.\d+)-linux-x64\.tar\.gz"


@dataclass(frozen=True)
class Publisher:
    """A distribution's image server, which keeps each build in a dated directory with a list of checksums."""

    index: str
    build: str  # This regular expression matches the names of the build directories.
    file: str
    algorithm: str

    def newest(self) -> Download:
        builds = set(re.findall(rf'href="({self.build})/"', web.read(self.index)))
        newest_first = sorted(builds, key=version_key, reverse=True)
        digits = 2 * hashlib.new(self.algorithm).digest_size
        # The newest build may still be uploading, so fall back to the one before it.
        for build in newest_first[:2]:
            name = self.file.format(build=build)
            try:
                sums = web.read(f"{self.index}{build}/{self.algorithm.upper()}SUMS")
            except web.GoneError:
                continue
            if found := re.search(rf"^([0-9a-f]{{{digits}}}) [ *]{re.escape(name)}\r?$", sums, re.MULTILINE):
                return Download(url=f"{self.index}{build}/{name}", checksum=f"{self.algorithm}:{found[1]}")
        raise UnreachableError(
            f"{self.index} does not list an image in the expected layout",
            "give template.image a `url` and a `checksum`",
        )


PUBLISHERS = {
    "debian-13": Publisher(
        "https://cloud.debian.org/images/cloud/trixie/",
        r"\d{8}-\d+",
        "debian-13-generic-amd64-{build}.qcow2",
        "sha512",
    ),
    "ubuntu-24.04": Publisher(
        "https://cloud-images.ubuntu.com/releases/noble/",
        r"release-\d{8}(?:\.\d+)?",
        "ubuntu-24.04-server-cloudimg-amd64.img",
        "sha256",
    ),
}


def image(project: Project, image: str | Download) -> Download:
    return image if isinstance(image, Download) else pinned(project, image, PUBLISHERS[image].newest)


def read(path: Path) -> dict[str, Download]:
    def parse(content: bytes) -> dict[str, Download]:
        return _PINS.validate_python({name: pin for name, pin in json.loads(content).items() if name != "version"})

    return formats.load(path, parse, "restore it from git, or delete it to pin afresh")


def downloads() -> Path:
    return platformdirs.user_cache_path("agentvm") / "downloads"


def cached(download: Download) -> Path:
    """Return the path of a download in the user's cache, fetching it if it is missing or damaged."""
    directory = downloads()
    formats.directory(directory.parent)
    path = directory / download.checksum.replace(":", "-")
    algorithm, _, expected = download.checksum.partition(":")
    if path.exists():
        with path.open("rb") as file:
            if hashlib.file_digest(file, algorithm).hexdigest() == expected:
                return path
    directory.mkdir(parents=True, exist_ok=True)
    web.save(download, path)
    return path


def pinned(project: Project, name: str, look_up: Callable[[], Download]) -> Download:
    """Return the pin called `name`. If there is none, call `look_up` and store the result in pins.json."""
    if name not in (pins := load(project)):
        pins[name] = look_up()
        write(project, pins)
    return pins[name]


def path_of(project: Project) -> Path:
    return project.root / "pins.json"


def load(project: Project) -> dict[str, Download]:
    return read(path) if (path := path_of(project)).exists() else {}


def write(project: Project, pins: dict[str, Download]) -> None:
    entries = _PINS.dump_python(dict(sorted(pins.items())), mode="json")
    files.write(path_of(project), json.dumps({"version": formats.VERSION, **entries}, indent=2) + "\n")


def version_key(version: str) -> list[int]:
    """Return a sort key for a version or a build's name: the list of the numbers in it."""
    return [int(number) for number in re.findall(r"\d+", version)]


def node_name(version: str) -> str:
    return f"node-{version}"


def node(project: Project, version: str) -> Download:
    """Return the pinned build of Node.js. A major version is pinned to its newest release on first use."""
    return pinned(project, node_name(version), lambda: node_release(version))


def node_release(version: str) -> Download:
    """Return the Linux build of an exact Node.js version, or of the newest release of a major version."""
    directory = f"v{version}" if "." in version else f"latest-v{version}.x"
    url = f"{NODE_RELEASES}/{directory}/SHASUMS256.txt"
    try:
        sums = web.read(url)
    except web.GoneError:
        raise InputError(f"template.node: {version} is not a release", "write a published version") from None
    found = re.search(rf"^(?P<digest>[0-9a-f]{{64}}) [ *](?P<file>{_NODE_FILE})\r?$", sums, re.MULTILINE)
    if not found or not f"{found['version']}.".startswith(f"{version}."):
        raise UnreachableError(f"{url} lists no build of Node {version} for Linux on x64", "check template.node")
    # Use the release's own directory, since the file disappears from `latest` at the next release.
    return Download(url=f"{NODE_RELEASES}/v{found['version']}/{found['file']}", checksum=f"sha256:{found['digest']}")


def node_version(build: Download) -> str:
    if not (found := re.search(rf"/{_NODE_FILE}$", build.url)):
        raise InputError(f"pins.json: {build.url} is not a build of Node for Linux", "delete its entry to pin afresh")
    return found["version"]


class _PatchRequest(BaseModel):
    version: Literal[1] = 1
    requested: AwareDatetime


def patches_file(project: Project) -> Path:
    return project.root / "patches.json"


def patches_requested(project: Project) -> str | None:
    """Return when `agentvm update` last asked for OS patches, or None. A change of this time rebuilds the template."""
    if not (path := patches_file(project)).exists():
        return None
    fix = "restore it from git, or delete it"
    return formats.load(path, lambda content: _PatchRequest(**json.loads(content)), fix).requested.isoformat()


def request_patches(project: Project, now: datetime) -> None:
    files.write(patches_file(project), _PatchRequest(requested=now).model_dump_json(indent=2) + "\n")
