"""OpenCode's managed files in a guest. Its launcher and its plugin are in cloud-init/agents/opencode."""

from typing import Any

from agentvm import data
from agentvm.agents import guard_hook
from agentvm.agents.agent import GuestView, Link, Server, json_file
from agentvm.agents.providers import ANTHROPIC, OPENAI, PLACEHOLDER_KEY
from agentvm.guard import ending

PROVIDERS = (ANTHROPIC, OPENAI)
OWN_KEY_VARIABLE = "MODEL_API_KEY"
CONVERSATIONS = ".local/share/opencode/agentvm"

LAUNCHER = "/usr/local/bin/opencode"
DIRECTORY = "/etc/opencode"
PLUGIN = f"{DIRECTORY}/agentvm"
SETTINGS_FILE = f"{PLUGIN}/settings.json"

_SOURCE = data.CLOUD_INIT / "agents/opencode"
_INSTRUCTIONS = f"{PLUGIN}/instructions.md"
_CONFIG = {
    "$schema": "https://opencode.ai/config.json",
    "plugin": [f"file://{PLUGIN}/index.js"],
    "enabled_providers": [],  # The plugin enables them, so that there is no model without the guard.
    "shell": "/bin/bash",  # This is the language that the guard reads.
    "autoupdate": False,
    "share": "disabled",
}


def managed_files(guest: GuestView) -> dict[str, bytes | Link]:
    return {
        LAUNCHER: (_SOURCE / "launcher.sh").read_bytes(),
        f"{DIRECTORY}/opencode.json": json_file(_CONFIG),
        **{f"{PLUGIN}/{path.name}": path.read_bytes() for path in _SOURCE.glob("plugin/*.js")},
        SETTINGS_FILE: json_file(_plugin_settings(guest)),
        _INSTRUCTIONS: guest.instructions.encode(),
        f"{PLUGIN}/extensions": Link(_INSTRUCTIONS, guest.extensions),  # The launcher only asks whether it exists.
        # OpenCode does not start unless it finds or can make this file, and the other one's directory.
        f"{DIRECTORY}/.gitignore": b"",
        f"{PLUGIN}/cache/opencode/bin/.keep": b"",
    }


def _plugin_settings(guest: GuestView) -> dict[str, Any]:
    own = guest.own_model
    return {
        "guard": {
            "command": guard_hook.command(sudo=guest.sudo).split(),
            "ended": [*guard_hook.PROGRAM.split(), ending.FLAG],
            "seconds": 2 * guard_hook.TIMEOUT,  # The guard's own timeout comes first, as it also writes to the log.
        },
        "providers": {
            provider.name: {
                "variable": provider.variable,
                "isProjects": provider.variable in guest.project_variables,
                "direct": f"https://{provider.host}/v1",
                "relay": f"{guest.relay}/v1" if provider.name in guest.keys else None,
            }
            for provider in PROVIDERS
        },
        "placeholder": PLACEHOLDER_KEY,
        "own": own and {"url": own.url, "name": own.name, "variable": OWN_KEY_VARIABLE},
        "servers": {name: _server_entry(server) for name, server in guest.servers.items()},
        "instructions": _INSTRUCTIONS,
        "conversations": CONVERSATIONS,
    }


def _server_entry(server: Server) -> dict[str, Any]:
    if server.url:
        return {"type": "remote", "url": server.url, "headers": server.headers}
    return {"type": "local", "command": server.command, "environment": server.env}
