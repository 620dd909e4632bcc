"""Tells the user, once, which of their hooks, plugins, MCP servers and `!` lines will not run in a guest."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentvm.agents import AGENTS
from agentvm.agents.agent import Extensions
from agentvm.files import write
from agentvm.project import StackFiles, dotfiles
from agentvm.spec import Stack
from agentvm.text import escaped
from agentvm.work.code.repository import Repository

_MOST_NAMED = 6
_MOST_FILES = 500
_MOST_FILE_BYTES = 1 << 20


def of_home(files: StackFiles, stack: Stack, name: str) -> list[str]:
    """Return the notice about the files that `home` copies, unless it has been given already."""
    guest = stack.guests[name]
    copies = {} if guest.extensions else dotfiles.gather(name, guest.home, files.project.root)
    found = find({place.as_posix(): file.content for place, file in copies.items()}, stack, name, "~/")
    return _once(files.private("notices", name, "home"), name, found)


def of_push(files: StackFiles, stack: Stack, name: str, repository: Repository, commit: str | None) -> list[str]:
    """Return the notice about a commit that was pushed, unless it has been given already for this repository."""
    is_locked = not stack.guests[name].extensions
    found = find(_read_commit(repository, commit, _kinds(stack)), stack, name) if commit and is_locked else []
    key = hashlib.sha256(os.fsencode(repository.store)).hexdigest()[:16]
    return _once(files.private("notices", name, key), name, found)


def find(contents: Mapping[str, bytes], stack: Stack, guest: str, prefix: str = "") -> list[str]:
    """Describe each extension in these files, which are given by their paths in a home or in a repository."""
    return [
        f"{_shown(what)} in {prefix}{_shown(path)}"
        for path in sorted(contents)
        for kind in _kinds(stack)
        if re.fullmatch(kind.files, path)
        for what in kind.describe(path, contents[path], stack.guests[guest].mcp)
    ]


def _kinds(stack: Stack) -> list[Extensions]:
    return [AGENTS[name].extensions for name in stack.template.agents]


def _shown(text: str) -> str:
    return escaped(text.encode(errors="replace"), 120)


def _read_commit(repository: Repository, commit: str, kinds: list[Extensions]) -> dict[str, bytes]:
    places, wanted = [place for kind in kinds for place in kind.places], "|".join(kind.files for kind in kinds)
    listing = repository.text("ls-tree", "-rlz", "--full-tree", commit, "--", *places)
    entries = re.findall(r"(?:^|\0)100\d+ blob (\w+) +(\d+)\t([^\0]+)", listing)
    blobs = [
        (blob, path) for blob, size, path in entries if int(size) <= _MOST_FILE_BYTES and re.fullmatch(wanted, path)
    ]
    blobs = sorted(blobs, key=lambda each: each[1].endswith(".md"))[:_MOST_FILES]
    return {path: repository.read("cat-file", "blob", blob) for blob, path in blobs}


def _once(record: Path, guest: str, found: list[str]) -> list[str]:
    """Return the notice's lines, or none if `record` shows that the last notice named the same things."""
    if not found:
        record.unlink(missing_ok=True)
        return []
    found = sorted(found)
    digest = hashlib.sha256("\n".join(found).encode()).hexdigest().encode()
    if record.exists() and record.read_bytes() == digest:
        return []
    write(record, digest)
    more = [f"and {len(found) - _MOST_NAMED} more"] if found[_MOST_NAMED:] else []
    return [
        f"These will not run in {guest}, as its extensions are off:",
        *(f"  {each}" for each in [*found[:_MOST_NAMED], *more]),
        f"To let them run, set `guests.{guest}.extensions: true` and run `agentvm up`.",
    ]
