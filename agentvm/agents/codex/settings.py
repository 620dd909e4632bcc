"""Codex's three system files in a guest.

Nothing overrides requirements.toml, but it takes only some keys. managed_config.toml takes the rest, and outranks the
repository, the user and the command line. config.toml holds defaults, which those may change.
"""

from collections.abc import Collection
from typing import Any

import tomli_w

from agentvm import data
from agentvm.agents import guard_hook
from agentvm.agents.agent import GuestView
from agentvm.agents.codex import servers
from agentvm.agents.providers import OPENAI, PLACEHOLDER_KEY
from agentvm.guard import ending, policy, rules

REQUIREMENTS_FILE = f"{policy.CODEX_DIRECTORY}/requirements.toml"
START = ("/usr/bin/python3", "-IS", f"{policy.CODEX_DIRECTORY}/start.py")
KEY_VARIABLES = (OPENAI.variable, "CODEX_API_KEY")
PROOF_VARIABLE = "AGENTVM_HOOK_PROOF"  # Names a file that a managed hook creates, to show that such hooks run.

_SCRIPTS = {START[-1]: "start.py", "/etc/agentvm/with-env.d/codex.sh": "with-env.sh"}
_RELAY = "agentvm-gateway"
_FEATURES_OFF = (
    # No hook sees what is typed into a running command. Without a terminal, a command's input is closed.
    "unified_exec_tty",
    # These dial other hosts, or ask the API for more than the relay passes.
    *("plugins", "remote_plugin", "apps", "tool_suggest", "skill_mcp_dependency_install", "image_generation"),
    *("api_key_model_discovery", "enable_request_compression", "in_app_updates"),
    # A shared server would update itself, and would not have the variables of the session that uses it.
    *("daemon_auto_start", "daemon_updates"),
    # Secrets are masked in a conversation's file, which has to be plain text for that.
    "local_thread_store_compression",
)
# A repository could use these variables to run code that the guard does not see.
_NO_PRELOADS = dict.fromkeys(("BASH_ENV", "ENV", "LD_PRELOAD", "LD_AUDIT", "NODE_OPTIONS"), "")


def managed_files(guest: GuestView) -> dict[str, bytes]:
    tables = {
        REQUIREMENTS_FILE: _requirements(guest),
        f"{policy.CODEX_DIRECTORY}/managed_config.toml": _managed_config(guest),
        f"{policy.CODEX_DIRECTORY}/config.toml": _defaults(guest),
    }
    return {
        **{path: tomli_w.dumps(table).encode() for path, table in tables.items()},
        **servers.helper_files(servers.usable(guest.servers)),
        **{place: (data.CLOUD_INIT / "agents/codex" / name).read_bytes() for place, name in _SCRIPTS.items()},
    }


def provider(guest: GuestView, passed: Collection[str]) -> str | None:
    """Return the provider that has a key, given the names of the variables from --env. with-env.sh chooses alike."""
    own = [_own_provider(variable) for variable in KEY_VARIABLES if variable in passed]
    return own[-1] if own else _RELAY if OPENAI.name in guest.keys else None


def guard_hooks(*, sudo: bool) -> dict[str, Any]:
    return rules.hooks(guard_hook.command(sudo=sudo), guard_hook.TIMEOUT)


def _requirements(guest: GuestView) -> dict[str, Any]:
    providers = _providers(guest)
    allowed = {name: servers.identity(name, server) for name, server in servers.usable(guest.servers).items()}
    proof = f'[ -z "${PROOF_VARIABLE}" ] || cp {policy.GUEST_PROGRAM}/digest "${PROOF_VARIABLE}"'
    ended = {"type": "command", "command": f"{guard_hook.PROGRAM} {ending.FLAG}", "timeout": guard_hook.TIMEOUT}
    return {
        "additional_developer_instructions": guest.instructions,
        "allowed_model_providers": [*providers, "openai"],  # The last is Codex's own, for a person who signs in.
        "model_providers": providers,
        "allowed_web_search_modes": ["disabled"],
        "allow_remote_control": False,
        "check_for_update_on_startup": False,
        "feedback": {"enabled": False},
        "features": {"hooks": True} | dict.fromkeys(_FEATURES_OFF, False),
        "hooks": guard_hooks(sudo=guest.sudo)
        | {
            "PostToolUse": [{"matcher": "*", "hooks": [ended]}],
            "SessionStart": [{"hooks": [{"type": "command", "command": proof}]}],
        },
        **({} if guest.extensions else {"allow_managed_hooks_only": True, "mcp_servers": allowed}),
    }


def _managed_config(guest: GuestView) -> dict[str, Any]:
    declared = servers.usable(guest.servers)
    return {
        "openai_base_url": "",
        "web_search": "disabled",
        "analytics": {"enabled": False},
        "otel": dict.fromkeys(("exporter", "trace_exporter", "metrics_exporter"), "none"),
        "shell_environment_policy": {"set": _NO_PRELOADS},
        "mcp_servers": {name: servers.entry(name, server, _NO_PRELOADS) for name, server in declared.items()},
        **({} if guest.extensions else {"notify": []}),
    }


def _defaults(guest: GuestView) -> dict[str, Any]:
    """The VM is the sandbox, and the guard takes the place of approvals."""
    relayed = {"model_provider": _RELAY} if OPENAI.name in guest.keys else {}
    return {"approval_policy": "never", "sandbox_mode": "danger-full-access", **relayed}


def _providers(guest: GuestView) -> dict[str, Any]:
    """The relay's provider reads no variable, so a key of the user's own never reaches the gateway."""
    own = {
        _own_provider(variable): {"name": variable, "base_url": f"https://{OPENAI.host}/v1", "env_key": variable}
        for variable in KEY_VARIABLES
    }
    relay = {"name": "agentvm's gateway", "base_url": f"{guest.relay}/v1", "experimental_bearer_token": PLACEHOLDER_KEY}
    # This one has no key and no host. See cloud-init/agents/codex/rehearsal.py.
    own["agentvm-rehearsal"] = {"name": "agentvm verify", "base_url": "http://rehearsal.invalid/v1"}
    return own | ({_RELAY: relay} if OPENAI.name in guest.keys else {})


def _own_provider(variable: str) -> str:
    return f"agentvm-{variable.lower()}"
