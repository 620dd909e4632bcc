"""Tells the user, once, which of their hooks, plugins, MCP servers and `!` lines will not run in a guest."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentvm import files
from agentvm.project import StackFiles, dotfiles
from agentvm.spec import Guest
from agentvm.text import escaped, parse_json
from agentvm.work.code.repository import Repository

_MOST_NAMED = 6
_MOST_FILES = 500
_MOST_FILE_BYTES = 1 << 20
_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_PROMPT_FILE = re.compile(r"\.claude/(commands|skills|agents)/.+\.md")
_SHELL_LINE = re.compile(rb"(^|\s)!`[^`\n]+`|^[ \t]*```!", re.MULTILINE)
_FRONT_MATTER = re.compile(rb"---\r?\n(.*?)\n---", re.DOTALL)


def of_home(stack: StackFiles, name: str, guest: Guest) -> list[str]:
    """Return the notice about the files that `home` copies, unless it has been given already."""
    copies = {} if guest.extensions else dotfiles.gather(name, guest.home, stack.project.root)
    found = find({place.as_posix(): file.content for place, file in copies.items()}, guest, "~/")
    return _once(stack.private("notices", name, "home"), name, found)


def of_push(stack: StackFiles, name: str, guest: Guest, repository: Repository, commit: str | None) -> list[str]:
    """Return the notice about a commit that was pushed, unless it has been given already for this repository."""
    found = find(_read_commit(repository, commit), guest) if commit and not guest.extensions else []
    key = hashlib.sha256(os.fsencode(repository.store)).hexdigest()[:16]
    return _once(stack.private("notices", name, key), name, found)


def find(contents: Mapping[str, bytes], guest: Guest, prefix: str = "") -> list[str]:
    """Describe each extension in these files, which are given by their paths in a home or in a repository."""
    return [
        f"{what} in {prefix}{_shown(path)}"
        for path in sorted(filter(_may_have_extensions, contents))
        for what in _extensions_in(path, contents[path], guest)
    ]


def _may_have_extensions(path: str) -> bool:
    return path in (*_SETTINGS, ".mcp.json") or bool(_PROMPT_FILE.fullmatch(path))


def _extensions_in(path: str, content: bytes, guest: Guest) -> Iterator[str]:
    if path.endswith(".md"):
        front = _FRONT_MATTER.match(content)
        keys = re.findall(rb"^(\w+):", front[1], re.MULTILINE) if front else []
        yield from ["the hooks"] * (b"hooks" in keys) + ["the MCP servers"] * (b"mcpServers" in keys)
        yield from ["the `!` lines"] * bool(_SHELL_LINE.search(content))
        return
    settings = parse_json(content)
    if path == ".mcp.json":
        yield from (f"the MCP server {_shown(name)}" for name in _set_keys(settings, "mcpServers") - guest.mcp.keys())
        return
    if events := _set_keys(settings, "hooks"):
        yield f"the {_shown(', '.join(sorted(events)))} hooks"
    if _set_keys(settings, "statusLine"):
        yield "the status line"
    yield from (f"the hooks and servers of the plugin {_shown(name)}" for name in _set_keys(settings, "enabledPlugins"))


def _set_keys(settings: Any, key: str) -> set[str]:
    """Return the names under `key` that have a value other than false or empty."""
    section = settings.get(key) if isinstance(settings, dict) else None
    return {name for name, value in section.items() if value} if isinstance(section, dict) else set()


def _shown(text: str) -> str:
    return escaped(text.encode(errors="replace"), 120)


def _read_commit(repository: Repository, commit: str) -> dict[str, bytes]:
    listing = repository.text("ls-tree", "-rlz", "--full-tree", commit, "--", ".claude", ".mcp.json")
    entries = re.findall(r"(?:^|\0)100\d+ blob (\w+) +(\d+)\t([^\0]+)", listing)
    blobs = [
        (blob, path) for blob, size, path in entries if int(size) <= _MOST_FILE_BYTES and _may_have_extensions(path)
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
    files.write(record, digest)
    more = [f"and {len(found) - _MOST_NAMED} more"] if found[_MOST_NAMED:] else []
    return [
        f"These will not run in {guest}, as its extensions are off:",
        *(f"  {each}" for each in [*found[:_MOST_NAMED], *more]),
        f"To let them run, set `guests.{guest}.extensions: true` and run `agentvm up`.",
    ]
