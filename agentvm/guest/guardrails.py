"""The guardrails' part of what a guest is given: the guard, and the managed settings that call it."""

import json
from pathlib import Path
from typing import Any

from agentvm import data, guard
from agentvm.guard import policy, rules
from agentvm.guest import payload
from agentvm.guest.ssh.connection import Ssh
from agentvm.project import pins

MANAGED_FILE = f"{policy.MANAGED_DIRECTORIES['linux']}/managed-settings.json"

_PARSER_PINS = "parser.json"
_TIMEOUT = 60  # An emulated guest is up to thirty times slower than its host.

# A managed value beats a repository's. Where the API or a credential comes from the environment,
# CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST is set beside it, and then no settings file counts, not even this one.
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_ROUTE = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "NODE_TLS_REJECT_UNAUTHORIZED": "1",
    **{f"CLAUDE_CODE_USE_{provider}": "" for provider in _PROVIDERS},
    **{spelling: "" for name in _PROXIES for spelling in (name, name.lower(), f"CLAUDE_CODE_{name}")},
}
# With any of these a repository's code would run beside each command, unseen by the guard.
_PRELOADS = "BASH_ENV LD_PRELOAD LD_AUDIT NODE_OPTIONS BUN_OPTIONS CLAUDE_ENV_FILE CLAUDE_CODE_SHELL_PREFIX"
_HELPERS = "apiKeyHelper proxyAuthHelper otelHeadersHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh"


def guardrail_files(*, sudo: bool = False) -> dict[str, bytes]:
    """All but the parser, whose pins stand for it here so that a preview downloads nothing."""
    sources = {f"agentvm/guard/{path.name}": path.read_bytes() for path in Path(guard.__file__).parent.glob("*.py")}
    sources |= {"agentvm/__init__.py": b"", "__main__.py": sources["agentvm/guard/__main__.py"]}
    program = {f"program/{name}": text for name, text in sources.items()}
    own = {
        "digest": payload.digest(program | payload.shipped("guest/guardrails")).encode(),
        "managed-settings.json": json.dumps(managed_settings(sudo=sudo), indent=2).encode() + b"\n",
    }
    return {f"guardrails/{name}": content for name, content in (program | own).items()}


def with_parser(content: payload.Payload, ssh: Ssh) -> payload.Payload:
    """Adds the shell parser for the guest's own Python, which the workstation fetches: a guest may have no network."""
    if f"guardrails/{_PARSER_PINS}" not in content:
        return content
    python = ssh.run(["readlink", "-f", "/usr/bin/python3"]).stdout
    return {**content, **parser_files(python.decode(errors="replace").strip().rpartition(".")[2])}


def parser_files(minor_version: str) -> dict[str, bytes]:
    """Nothing for a Python that has none. The installer then leaves the guardrails out, and `verify` fails."""
    wheels = pins.read(data.CLOUD_INIT / "guest" / "guardrails" / _PARSER_PINS)
    names = {"binding": f"tree-sitter-cp3{minor_version}", "grammar": "tree-sitter-bash-abi3"}
    if names["binding"] not in wheels:
        return {}
    return {f"guardrails/{part}.whl": pins.cached(wheels[name]).read_bytes() for part, name in names.items()}


def hook_command(*, sudo: bool) -> str:
    return f"/usr/bin/python3 -IS {policy.GUEST_PROGRAM} --timeout {_TIMEOUT}" + " --allow-sudo" * sudo


def managed_settings(*, sudo: bool) -> dict[str, Any]:
    """An owner who grants `sudo` means the agent to use it. The other rules still hold for what it runs."""
    template = json.loads((data.CLOUD_INIT / "template" / "root" / MANAGED_FILE.lstrip("/")).read_bytes())
    return {
        "env": template["env"] | _ROUTE | dict.fromkeys(_PRELOADS.split(), "") | {"CLAUDE_CODE_SHELL": "/bin/bash"},
        # The hook always runs here, and unlike a rule it lets a new .env be made.
        "permissions": {"deny": rules.denials(workstation=False, sudo=not sudo)},
        "hooks": rules.hooks(hook_command(sudo=sudo), _TIMEOUT),
        "allowManagedHooksOnly": True,
        "allowManagedMcpServersOnly": True,
        "allowedMcpServers": [],
        "disableSkillShellExecution": True,
        **dict.fromkeys(_HELPERS.split(), ""),
    }
