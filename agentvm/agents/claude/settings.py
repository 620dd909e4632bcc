"""Claude Code's managed settings in a guest, which call the guard and which a repository cannot override."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from agentvm import data
from agentvm.agents import guard_hook
from agentvm.agents.agent import GuestView, Link, Server, json_file
from agentvm.agents.providers import ANTHROPIC
from agentvm.guard import policy, rules

DIRECTORY = policy.MANAGED_DIRECTORIES["linux"]
MANAGED_FILE = f"{DIRECTORY}/managed-settings.json"

_SERVERS_FILE = f"{DIRECTORY}/agentvm-mcp.json"
# Where the declared MCP servers are linked. The managed place excludes all other servers, so it is for a guest without
# extensions. With them, the servers are in a .mcp.json above every checkout, since Claude Code reads those too.
_ONLY_SERVERS = (f"{DIRECTORY}/managed-mcp.json",)
_ADDED_SERVERS = ("/home/.mcp.json", "/mnt/.mcp.json")

# Claude Code's managed settings fix these variables, so that a repository's settings cannot redirect API traffic. To
# supply its own API address or credential, agentvm overrides them by setting CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST.
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_API_ROUTE_VARIABLES = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "NODE_TLS_REJECT_UNAUTHORIZED": "1",
    **{f"CLAUDE_CODE_USE_{provider}": "" for provider in _PROVIDERS},
    **{spelling: "" for name in _PROXIES for spelling in (name, name.lower(), f"CLAUDE_CODE_{name}")},
}
# A repository could use these variables and settings to run code that bypasses the guard hook, so they are set to "".
_PRELOAD_VARIABLES = "BASH_ENV LD_PRELOAD LD_AUDIT NODE_OPTIONS BUN_OPTIONS CLAUDE_ENV_FILE CLAUDE_CODE_SHELL_PREFIX"
_HELPER_SETTINGS = "apiKeyHelper proxyAuthHelper otelHeadersHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh"
# Remote Control refuses to start under the first variable. The others keep off the reports that it also turns off.
_ESSENTIAL_TRAFFIC_ONLY = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
_NO_REPORTS = "DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_FEEDBACK_COMMAND CLAUDE_CODE_DISABLE_FEEDBACK_SURVEY"
_NO_MARKETPLACE = "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"
_SCRIPTS = {
    "/etc/agentvm/with-env.d/claude.sh": data.CLOUD_INIT / "agents/claude/with-env.sh",
    "/etc/profile.d/agentvm-claude.sh": data.CLOUD_INIT / "agents/claude/profile.sh",
}


def managed_files(guest: GuestView) -> dict[str, bytes | Link]:
    linked = (_ADDED_SERVERS if guest.extensions else _ONLY_SERVERS) if guest.servers else ()
    return {
        MANAGED_FILE: json_file(managed_settings(guest)),
        f"{DIRECTORY}/CLAUDE.md": guest.instructions.encode(),
        f"{DIRECTORY}/managed-settings.d/10-first-run.json": json_file({"skipDangerousModePermissionPrompt": True}),
        _SERVERS_FILE: json_file({"mcpServers": {name: _server_entry(each) for name, each in guest.servers.items()}}),
        **{place: Link(_SERVERS_FILE, place in linked) for place in (*_ONLY_SERVERS, *_ADDED_SERVERS)},
        **{place: source.read_bytes() for place, source in _SCRIPTS.items()},
    }


def managed_settings(guest: GuestView) -> dict[str, Any]:
    """With `sudo`, the agent may use sudo, and the other rules still apply."""
    switches = [
        "DISABLE_UPDATES",
        *(_NO_REPORTS.split() if guest.extensions else [_ESSENTIAL_TRAFFIC_ONLY, _NO_MARKETPLACE]),
    ]
    no_preloads = dict.fromkeys(_PRELOAD_VARIABLES.split(), "")
    hooks = rules.hooks(guard_hook.command(sudo=guest.sudo), guard_hook.TIMEOUT)
    return {
        "env": dict.fromkeys(switches, "1") | _API_ROUTE_VARIABLES | no_preloads | {"CLAUDE_CODE_SHELL": "/bin/bash"},
        # No rule here denies reading .env files, as it would also forbid creating one. The guard hook protects them.
        "permissions": {"deny": rules.deny_rules(workstation=False, sudo=not guest.sudo)},
        "hooks": hooks | rules.ending_hooks(guard_hook.PROGRAM, guard_hook.TIMEOUT),
        **({"enabledMcpjsonServers": sorted(guest.servers)} if guest.extensions else _locks(guest.servers)),
        # WebFetch first asks api.anthropic.com about the host, and a guest with the gateway's key cannot reach that.
        **({"skipWebFetchPreflight": True} if ANTHROPIC.name in guest.keys else {}),
        **dict.fromkeys(_HELPER_SETTINGS.split(), ""),
    }


def _locks(mcp: Mapping[str, Server]) -> dict[str, Any]:
    """Return the settings that let no extension run, except for the declared MCP servers."""
    return {
        "allowManagedHooksOnly": True,
        "allowManagedMcpServersOnly": True,
        "allowedMcpServers": [_server_pattern(mcp[name]) for name in sorted(mcp)],
        "disableSkillShellExecution": True,
        "disableAllHooks": False,  # A run also gets this file as an option, whose hooks a repository could disable.
    }


def _server_pattern(server: Server) -> dict[str, Any]:
    """Return what matches the server in `allowedMcpServers`. Its name would not do, as any server can take a name."""
    if not server.url:
        return {"serverCommand": list(server.command)}
    url = urlsplit(server.url)
    return {"serverUrl": f"{url.scheme}://{url.netloc}/*"}


def _server_entry(server: Server) -> dict[str, Any]:
    if server.url:
        return {"type": server.transport, "url": server.url, "headers": server.headers}
    program, *arguments = server.command
    return {"type": "stdio", "command": program, "args": arguments, "env": server.env}
