"""The user's own hooks, commands, plugins and MCP servers, which run under the managed settings only if kept."""

import json
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentvm.errors import InputError
from agentvm.guard import policy
from agentvm.guardrails import json_edit
from agentvm.guardrails.json_edit import Document
from agentvm.guardrails.managed import repository

_SETTINGS = ("hooks", "statusLine", "fileSuggestion")
_OFFICIAL_MARKETPLACE = {"source": "github", "repo": "anthropics/claude-plugins-official"}


@dataclass(frozen=True)
class Extensions:
    settings: dict[str, Document]  # The settings that keep each one, by its name for `--keep`.
    servers: dict[str, Document]
    marketplaces: list[Document]

    @classmethod
    def find(cls, own: Document) -> "Extensions":
        settings = {key: {key: for_this_user(own[key])} for key in _SETTINGS if own.get(key)}
        plugins = [name for name, is_on in _section(own, "enabledPlugins").items() if is_on]
        settings |= {f"plugin:{name}": {"enabledPlugins": {name: True}} for name in plugins}
        directory = policy.claude_directory()
        state = _read((Path.home() if directory == Path.home() / ".claude" else directory) / ".claude.json")
        known = _read(directory / "plugins/known_marketplaces.json") | _section(own, "extraKnownMarketplaces")
        sources = [source for entry in known.values() if (source := json_edit.get_nested(entry, ["source"]))]
        others = [source for source in sources if source != _OFFICIAL_MARKETPLACE]
        return cls(settings, _section(state, "mcpServers"), [_OFFICIAL_MARKETPLACE, *others])

    @property
    def names(self) -> list[str]:
        return [*self.settings, *(f"mcp:{name}" for name in self.servers)]

    def kept_servers(self, kept: Collection[str], hook: list[str], allowed: list[str]) -> dict[str, Document]:
        """Return the servers to declare. A program gets the repository's variables, so the hook checks those first."""
        servers = {name: dict(server) for name, server in self.servers.items() if f"mcp:{name}" in kept}
        for server in servers.values():
            if "command" in server:
                started = [*hook[1:], "serve", json.dumps(allowed), server["command"], *server.get("args", [])]
                server |= {"command": hook[0], "args": started}
        return servers


def for_this_user(setting: Any) -> Any:
    """Return a setting whose commands do nothing for the computer's other users, who get the managed settings too."""
    if isinstance(setting, list):
        return [for_this_user(item) for item in setting]
    if not isinstance(setting, dict):
        return setting
    if isinstance(command := setting.get("command"), str):
        if isinstance(arguments := setting.get("args"), list):  # Claude Code runs this form without a shell.
            script = command_for_this_user('exec "$@"')
            return setting | {"command": "/bin/sh", "args": ["-c", script, "sh", command, *arguments]}
        return setting | {"command": command_for_this_user(command)}
    return {key: for_this_user(value) for key, value in setting.items()}


def command_for_this_user(command: str) -> str:
    return f'[ "$HOME" = {shlex.quote(str(Path.home()))} ] || exit 0; {command}'


def _section(document: Document, key: str) -> Document:
    return value if isinstance(value := document.get(key), dict) else {}


def _read(path: Path) -> Document:
    try:
        return repository.read(path)
    except repository.UnreadableError as error:
        raise InputError(str(error), "correct that file") from None
