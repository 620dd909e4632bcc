"""firewall/forges/*.txt: the addresses that guests may reach by SSH."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, ip_network
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agentvm.errors import InputError, UnreachableError
from agentvm.policy.ranges import ALWAYS_LOCAL, Ranges, merged, without
from agentvm.project import web
from agentvm.project.edit import Edit
from agentvm.project.layout import Project
from agentvm.spec.values import shown

GITHUB = "github"
GITHUB_META = "https://api.github.com/meta"
MAX_RANGES = 2000
MAX_FILE_BYTES = 256 * 1024
WIDEST_PREFIX = 12
STALE_DAYS = 90


@dataclass(frozen=True)
class Change:
    path: Path
    ranges: Ranges
    added: Ranges
    removed: Ranges


class _Meta(BaseModel):
    git: list[str]


def path_of(project: Project, forge: str) -> Path:
    return project.root / "firewall" / "forges" / f"{forge}.txt"


def lists(project: Project) -> list[Path]:
    return sorted(path_of(project, GITHUB).parent.glob("*.txt"))


def load(project: Project) -> Ranges:
    return merged(network for path in lists(project) for network in read_list(path))


def read_list(path: Path) -> Ranges:
    """An address or a range a line. `#` starts a comment."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "name a file with one address or range a line") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 1024} KiB", "list only the forge's ranges")
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    entries = ((f"{path.name}:{number}", line.partition("#")[0].strip()) for number, line in enumerate(lines, 1))
    return _checked((where, entry) for where, entry in entries if entry)


def refresh_github(project: Project) -> Change:
    reply, fix = web.read(GITHUB_META), "try later; nothing was changed"
    try:
        ranges = _checked((GITHUB_META, entry) for entry in _Meta.model_validate_json(reply).git)
    except ValidationError:
        ranges = ()
    except InputError as error:
        raise UnreachableError(error.cause, fix) from None
    if not ranges:
        raise UnreachableError(f"{GITHUB_META} gave no usable `git` ranges", fix)
    return record(project, GITHUB, ranges, GITHUB_META)


def refresh_from(project: Project, forge: str, source: Path) -> Change:
    """Take a user's own list."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,62}", forge):
        raise InputError(f"{shown(forge)} cannot name a forge", "use lower-case letters, digits, `.` and `-`")
    if not (ranges := read_list(source)):
        raise InputError(f"{source} has no IPv4 address in it", "write one address or range a line")
    return record(project, forge, ranges, source.name)


def record(project: Project, forge: str, ranges: Ranges, source: str) -> Change:
    path = path_of(project, forge)
    try:
        before = read_list(path)
    except InputError:
        before = ()  # Missing or damaged, and a refresh is the cure for both.
    # A line break in a file's name would add an entry.
    heading = [f"# source: {' '.join(source.split())}", f"# fetched: {_today()}"]
    old = path.read_bytes() if path.exists() else None
    Edit(path, old, _renewed((old or b"").decode("utf-8-sig", "surrogateescape"), heading, ranges)).apply()
    return Change(path, ranges, added=without(ranges, before), removed=without(before, ranges))


def _renewed(old: str, heading: list[str], ranges: Ranges) -> bytes:
    """The user's comments stay, and so do the lines of the ranges that are still there."""
    missing = dict.fromkeys(ranges)
    lines = []
    for line in old.splitlines():
        if entry := line.partition("#")[0].strip():
            with suppress(ValueError, KeyError):
                del missing[IPv4Network(entry)]
                lines.append(line)
        elif not line.startswith(("# source: ", "# fetched: ")):
            lines.append(line)
    newline = "\r\n" if "\r\n" in old else "\n"
    return newline.join([*heading, *lines, *map(str, missing), ""]).encode(errors="surrogateescape")


def age(path: Path) -> int | None:
    """In days. A list that is kept by hand has no date, and so no age."""
    found = re.search(r"^# fetched: (\S+)", path.read_text(encoding="utf-8", errors="replace"), re.MULTILINE)
    try:
        return (_today() - datetime.date.fromisoformat(found[1])).days if found else None
    except ValueError:
        return None


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def _checked(entries: Iterable[tuple[str, str]]) -> Ranges:
    ranges: list[IPv4Network] = []
    for where, entry in entries:
        try:
            network = ip_network(entry)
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
    whole = merged(ranges)
    # The merged ranges are what is written, and they have to pass when they are read back.
    if wide := [network for network in whole if network.prefixlen < WIDEST_PREFIX]:
        raise InputError(f"the ranges add up to {wide[0]}, too wide to be one forge's", "list the forge's own ranges")
    return whole
