"""The guest's declared MCP servers, in Codex's terms."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from agentvm import data
from agentvm.agents.agent import Server, json_file
from agentvm.guard.policy import CODEX_DIRECTORY

_PYTHON = "/usr/bin/python3"
_HELPER = f"{CODEX_DIRECTORY}/mcp_server.py"


def usable(servers: Mapping[str, Server]) -> dict[str, Server]:
    return {name: server for name, server in sorted(servers.items()) if not obstacle(server)}


def obstacle(server: Server) -> str | None:
    """Return why Codex cannot connect to the server, if it cannot."""
    if server.transport == "sse":
        return "it has no `sse` transport"
    if "${" in (server.url or ""):
        return "it takes no variable in a URL"
    if any("${" in text for text in _headers(server)["http_headers"].values()):
        return "it takes a variable in a header only as `${NAME}`, or as `Authorization: Bearer ${NAME}`"
    return None


def helper_files(servers: Mapping[str, Server]) -> dict[str, bytes]:
    return {
        _HELPER: (data.CLOUD_INIT / "agents/codex/mcp_server.py").read_bytes(),
        f"{CODEX_DIRECTORY}/agentvm-mcp.json": json_file({name: asdict(each) for name, each in servers.items()}),
    }


def entry(name: str, server: Server, fixed_variables: Mapping[str, str]) -> dict[str, Any]:
    """Codex merges this with a repository's entry of the same name, so it sets every key that could run code."""
    if server.url:
        return {"url": server.url, "http_headers_helper": "echo {}", **_headers(server)}
    needed = _variables_in([*server.command, *server.env.values()])
    return {"command": _PYTHON, "args": _arguments(name), "env_vars": needed, "env": fixed_variables, "cwd": "."}


def identity(name: str, server: Server) -> dict[str, Any]:
    """Return what matches the server in the requirements. Its name alone would not do, as any server can take one."""
    if server.url:
        return {"identity": {"url": server.url}}
    arguments = [{"match": "exact", "value": argument} for argument in _arguments(name)]
    return {"identity": {"command": {"executable": _PYTHON, "args": arguments}}}


def _headers(server: Server) -> dict[str, Any]:
    keys: dict[str, Any] = {"http_headers": {}, "env_http_headers": {}}
    for header, text in sorted(server.headers.items()):
        if found := re.fullmatch(r"\$\{(\w+)\}", text):
            keys["env_http_headers"][header] = found[1]
        elif header.lower() == "authorization" and (found := re.fullmatch(r"Bearer \$\{(\w+)\}", text)):
            keys["bearer_token_env_var"] = found[1]
        else:
            keys["http_headers"][header] = text
    return keys


def _arguments(name: str) -> list[str]:
    return ["-IS", _HELPER, name]


def _variables_in(texts: Iterable[str]) -> list[str]:
    return sorted({name for text in texts for name in re.findall(r"\$\{(\w+)", text)})
