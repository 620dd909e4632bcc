"""Node's official builds. A major version is pinned to the release that was its newest on first use."""

import re

from agentvm.errors import InputError, UnreachableError
from agentvm.project import pins, web
from agentvm.project.layout import Project
from agentvm.spec import Download

RELEASES = "https://nodejs.org/dist"

_FILE = r"node-v(?P<version>\d+\.\d+\.\d+)-linux-x64\.tar\.gz"


def pin_name(wanted: str) -> str:
    return f"node-{wanted}"


def pinned(project: Project, wanted: str) -> Download:
    return pins.pinned(project, pin_name(wanted), lambda: published(wanted))


def published(wanted: str) -> Download:
    url = f"{RELEASES}/{f'v{wanted}' if '.' in wanted else f'latest-v{wanted}.x'}/SHASUMS256.txt"
    try:
        sums = web.read(url)
    except web.GoneError:
        raise InputError(f"template.node: {wanted} is not a release", "write a published version") from None
    found = re.search(rf"^(?P<digest>[0-9a-f]{{64}}) [ *](?P<file>{_FILE})\r?$", sums, re.MULTILINE)
    if not found or not f"{found['version']}.".startswith(f"{wanted}."):
        raise UnreachableError(f"{url} lists no build of Node {wanted} for Linux on x64", "check template.node")
    # From the release's own directory: `latest` moves on, and takes the file with it.
    return Download(url=f"{RELEASES}/v{found['version']}/{found['file']}", checksum=f"sha256:{found['digest']}")


def version_of(build: Download) -> str:
    if not (found := re.search(rf"/{_FILE}$", build.url)):
        raise InputError(f"pins.json: {build.url} is not a build of Node for Linux", "delete its entry to pin afresh")
    return found["version"]
