"""firewall/forges/*.txt: the addresses that guests may reach by SSH."""

import datetime
import json
from collections.abc import Iterable
from ipaddress import IPv4Network, ip_network
from pathlib import Path

from agentvm import files
from agentvm.errors import InputError, UnreachableError
from agentvm.policy.ranges import ALWAYS_LOCAL, Ranges, merged
from agentvm.project import web
from agentvm.project.layout import Project
from agentvm.spec.values import shown

GITHUB_META = "https://api.github.com/meta"
MAX_RANGES = 2000
MAX_FILE_BYTES = 256 * 1024
WIDEST_PREFIX = 12


def path_of(project: Project, forge: str) -> Path:
    return project.root / "firewall" / "forges" / f"{forge}.txt"


def load(project: Project) -> Ranges:
    paths = sorted(path_of(project, "*").parent.glob("*.txt"))
    return merged(network for path in paths for network in read_list(path))


def read_list(path: Path) -> Ranges:
    """An address or a range a line. `#` starts a comment."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 1024} KiB", "list only the forge's ranges")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    entries = ((f"{path.name}:{number}", line.partition("#")[0].strip()) for number, line in enumerate(lines, 1))
    return _checked((where, entry) for where, entry in entries if entry)


def refresh_github(project: Project) -> Ranges:
    try:
        ranges = _checked((GITHUB_META, entry) for entry in json.loads(web.read(GITHUB_META))["git"])
    except (ValueError, LookupError, TypeError, InputError):
        ranges = ()
    if not ranges:
        raise UnreachableError(f"{GITHUB_META} gave no usable `git` ranges", "try later; the old list stands")
    record(project, "github", ranges, GITHUB_META)
    return ranges


def record(project: Project, forge: str, ranges: Ranges, source: str) -> None:
    today = datetime.datetime.now(datetime.UTC).date()
    lines = [f"# source: {source}", f"# fetched: {today}", *map(str, ranges)]
    files.write(path_of(project, forge), "\n".join(lines) + "\n")


def _checked(entries: Iterable[tuple[str, str]]) -> Ranges:
    ranges: list[IPv4Network] = []
    for where, entry in entries:
        try:
            network = ip_network(str(entry))
        except ValueError:
            raise InputError(f"{where}: {shown(entry)} is not a range", "write one address or range a line") from None
        if not isinstance(network, IPv4Network):
            continue  # Guests have no IPv6.
        if any(network.overlaps(local) for local in ALWAYS_LOCAL):
            raise InputError(f"{where}: {network} has local addresses in it", "remove it")
        if network.prefixlen < WIDEST_PREFIX:
            raise InputError(f"{where}: {network} is too wide to be one forge's", "list the forge's own ranges")
        ranges.append(network)
        if len(ranges) > MAX_RANGES:
            raise InputError(f"{where}: there are over {MAX_RANGES} ranges", "list only the forge's ranges")
    return merged(ranges)
