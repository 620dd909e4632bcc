"""Pinning Node.js's official builds."""

import re

from agentvm.errors import InputError, UnreachableError
from agentvm.project import pins, web
from agentvm.project.layout import Project
from agentvm.spec import Download

NODE_RELEASES = "https://nodejs.org/dist"

_NODE_FILE = r"node-v(?P<version>\d+\.\d+\.\d+)-linux-x64\.tar\.gz"


def pin_name(wanted: str) -> str:
    return f"node-{wanted}"


def pinned(project: Project, wanted: str) -> Download:
    """Return the pinned build of Node.js. A major version is pinned to its newest release on first use."""
    return pins.pinned(project, pin_name(wanted), lambda: node_release(wanted))


def node_release(wanted: str) -> Download:
    """Return the Linux build of an exact Node.js version, or of the newest release of a major version."""
    directory = f"v{wanted}" if "." in wanted else f"latest-v{wanted}.x"
    url = f"{NODE_RELEASES}/{directory}/SHASUMS256.txt"
    try:
        sums = web.read(url)
    except web.GoneError:
        raise InputError(f"template.node: {wanted} is not a release", "write a published version") from None
    found = re.search(rf"^(?P<digest>[0-9a-f]{{64}}) [ *](?P<file>{_NODE_FILE})\r?$", sums, re.MULTILINE)
    if not found or not f"{found['version']}.".startswith(f"{wanted}."):
        raise UnreachableError(f"{url} lists no build of Node {wanted} for Linux on x64", "check template.node")
    # Use the release's own directory, since the file disappears from `latest` at the next release.
    return Download(url=f"{NODE_RELEASES}/v{found['version']}/{found['file']}", checksum=f"sha256:{found['digest']}")


def version_of(build: Download) -> str:
    if not (found := re.search(rf"/{_NODE_FILE}$", build.url)):
        raise InputError(f"pins.json: {build.url} is not a build of Node for Linux", "delete its entry to pin afresh")
    return found["version"]
