"""Pinned downloads. pins.json holds the URL and checksum of each, read from its publisher on first use."""

import base64
import hashlib
import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter

from agentvm import files, formats
from agentvm.errors import InputError, UnreachableError
from agentvm.project import web
from agentvm.project.layout import Project
from agentvm.spec import Download

CLAUDE_RELEASES = "https://registry.npmjs.org/@anthropic-ai/claude-code-linux-x64"

_PINS = TypeAdapter(dict[str, Download])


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


def claude(project: Project, version: str) -> Download:
    return pinned(project, claude_name(version), lambda: claude_release(version))


def claude_name(version: str) -> str:
    """Return the key in pins.json for a version of Claude Code."""
    return f"claude-{version}"


def claude_release(version: str) -> Download:
    """Look up the URL and checksum of a version of Claude Code in the npm registry."""
    url = f"{CLAUDE_RELEASES}/{version}"
    try:
        release = json.loads(web.read(url))["dist"]
        algorithm, _, digest = release["integrity"].partition("-")
        return Download(url=release["tarball"], checksum=f"{algorithm}:{base64.b64decode(digest).hex()}")
    except web.GoneError:
        raise InputError(f"template.claude: {version} is not a release", "write a published version") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnreachableError(f"{url} does not describe a release", "check template.claude") from None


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
    if not web.is_saved(download, path):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as scratch:  # Parallel steps may fetch the same file.
            web.save(download, Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return path


def pinned(project: Project, name: str, look_up: Callable[[], Download]) -> Download:
    """Return the pin called `name`. If there is none, call `look_up` and store the result in pins.json."""
    if name not in (pins := of(project)):
        pins[name] = look_up()
        write(project, pins)
    return pins[name]


def path_of(project: Project) -> Path:
    return project.root / "pins.json"


def of(project: Project) -> dict[str, Download]:
    return read(path) if (path := path_of(project)).exists() else {}


def write(project: Project, pins: dict[str, Download]) -> None:
    entries = _PINS.dump_python(dict(sorted(pins.items())), mode="json")
    files.write(path_of(project), json.dumps({"version": formats.VERSION, **entries}, indent=2) + "\n")


def version_key(version: str) -> list[int]:
    """Return the numbers in a version or a build's name, by which to sort it."""
    return [int(number) for number in re.findall(r"\d+", version)]
