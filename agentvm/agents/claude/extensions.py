"""Finds the hooks, plugins, MCP servers and `!` lines in Claude Code's files."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from agentvm.text import parse_json

PLACES = (".claude", ".mcp.json")
FILES = r"\.claude/(settings(\.local)?\.json|(commands|skills|agents)/.+\.md)|\.mcp\.json"

_SHELL_LINE = re.compile(rb"(^|\s)!`[^`\n]+`|^[ \t]*```!", re.MULTILINE)
_FRONT_MATTER = re.compile(rb"---\r?\n(.*?)\n---", re.DOTALL)


def describe(path: str, content: bytes, declared: Collection[str]) -> Iterator[str]:
    if path.endswith(".md"):
        front = _FRONT_MATTER.match(content)
        keys = re.findall(rb"^(\w+):", front[1], re.MULTILINE) if front else []
        yield from ["the hooks"] * (b"hooks" in keys) + ["the MCP servers"] * (b"mcpServers" in keys)
        yield from ["the `!` lines"] * bool(_SHELL_LINE.search(content))
        return
    settings = parse_json(content)
    if path == ".mcp.json":
        yield from (f"the MCP server {name}" for name in _set_keys(settings, "mcpServers") - set(declared))
        return
    if events := _set_keys(settings, "hooks"):
        yield f"the {', '.join(sorted(events))} hooks"
    if _set_keys(settings, "statusLine"):
        yield "the status line"
    yield from (f"the hooks and servers of the plugin {name}" for name in _set_keys(settings, "enabledPlugins"))


def _set_keys(settings: Any, key: str) -> set[str]:
    """Return the names under `key` that have a value other than false or empty."""
    section = settings.get(key) if isinstance(settings, dict) else None
    return {name for name, value in section.items() if value} if isinstance(section, dict) else set()
