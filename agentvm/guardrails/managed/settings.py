"""Builds the managed settings: the profile, and the locks that keep a repository from loosening it."""

import os
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agentvm.errors import InputError
from agentvm.exposure import real_path
from agentvm.guard import hook as guard
from agentvm.guard import rules
from agentvm.guardrails import json_edit, profile
from agentvm.guardrails.json_edit import Document
from agentvm.guardrails.managed import extensions, program, repository, variables
from agentvm.guardrails.managed.extensions import Extensions

# The oldest version that has been seen to ignore a repository's sandbox settings. Older ones refuse to start.
MINIMUM_VERSION = "2.1.358"

# Where an administrator has set one of these, ours would replace or widen it, so ours is left out.
_ADMINISTRATORS_KEYS = (*repository.HELPERS, "strictKnownMarketplaces", "statusLine", "fileSuggestion")
_BROKEN_HOOK = (
    "The hook of agentvm could not run, which happens when its Python is upgraded or removed."
    " fix: in a terminal, run `agentvm harden` again, or `agentvm harden --undo`"
)


def build(
    hook: list[str], own: Document, found: Extensions, others: Document, kept: Collection[str], allowed: list[str]
) -> Document:
    """Return the settings. `own` are the user's settings, and `others` are those of the other managed files."""
    document = profile.settings(shlex.join([*hook, "guard"]))
    if (mode := json_edit.get_nested(own, ("permissions", "defaultMode"))) in profile.SAFE_PERMISSION_MODES:
        document["permissions"]["defaultMode"] = mode
    json_edit.merge(document, _locks(own, found))
    json_edit.merge(document, _hook_settings(hook, allowed))
    for name in kept:
        try:
            json_edit.merge(document, found.settings.get(name, {}))
        except json_edit.MismatchError as error:
            raise InputError(f"in your own settings, {error}", "correct that setting") from None
    _defer_to_administrator(document, others)
    return document


def _locks(own: Document, found: Extensions) -> Document:
    helpers = {key: own.get(key) and extensions.command_for_this_user(own[key]) for key in repository.HELPERS}
    return {
        "requiredMinimumVersion": MINIMUM_VERSION,
        "disableAllHooks": False,
        "allowManagedHooksOnly": True,
        "allowManagedMcpServersOnly": True,
        "allowedMcpServers": [],
        "strictKnownMarketplaces": found.marketplaces,
        **{key: command or "" for key, command in helpers.items()},
        # The first start would clone the official marketplace, with the repository's variables for git.
        "env": _fixed_variables(own) | {"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"},
    }


def _fixed_variables(own: Document) -> dict[str, str]:
    """Return each variable with the value that the user's Claude Code would have if it were started now."""
    in_use = {**os.environ, **(own["env"] if isinstance(own.get("env"), dict) else {})}
    fixed = {name: str(in_use.get(name) or default) for name, default in variables.FIXED.items()}
    if "@" in urlsplit(fixed["ANTHROPIC_BASE_URL"]).netloc:
        fix = "take the password out of the URL, and give it in ANTHROPIC_AUTH_TOKEN or ANTHROPIC_CUSTOM_HEADERS"
        raise InputError("ANTHROPIC_BASE_URL has a password, and every user can read the managed settings", fix)
    return fixed | {"PATH": os.pathsep.join(filter(_is_outside_projects, fixed["PATH"].split(os.pathsep)))}


def _is_outside_projects(entry: str) -> bool:
    """Return whether an entry of PATH is absolute, and not a virtualenv's, a node_modules' or this repository's."""
    path, root = Path(entry), repository.checkout(Path.cwd())
    # Some people keep their whole home in git.
    if root and not Path.home().resolve().is_relative_to(root) and real_path(path).is_relative_to(root):
        return False
    return path.is_absolute() and path.name != ".bin" and not os.path.exists(path / "../pyvenv.cfg")  # noqa: PTH110


def _hook_settings(hook: list[str], allowed: list[str]) -> Document:
    # `check` exits with 0 even when it refuses, so any other status means that it could not run.
    command = f"{shlex.join([*hook, 'check', *allowed])} || ! echo {shlex.quote(_BROKEN_HOOK)} >&2"
    (check,) = rules.hooks(command, guard.TIMEOUT)["PreToolUse"]
    hooks: dict[str, Any] = {"PreToolUse": [check], "UserPromptSubmit": [{"hooks": check["hooks"]}]}
    if sys.platform == "linux":
        hooks["SessionStart"] = [{"hooks": [{"type": "command", "command": shlex.join([*hook, "restore"])}]}]
    # Python may be in the user's home, as uv's and pyenv's are. Under /usr, only root can change it.
    python = [] if Path(sys.base_prefix).is_relative_to("/usr") else [Path(sys.base_prefix, "bin"), _library()]
    code = [program.managed_directory(), *python]
    servers = program.managed_directory() / "managed-mcp.json"
    return {
        "hooks": hooks,
        "permissions": {"deny": [*(f"Edit(/{path}/**)" for path in code), f"Read(/{servers})"]},
        "sandbox": {"filesystem": {"denyWrite": list(map(str, code)), "denyRead": [str(servers)]}},
    }


def _library() -> Path:
    return Path(sys.base_prefix, sys.platlibdir)


def _defer_to_administrator(document: Document, others: Document) -> None:
    theirs = dict(repository.flatten(others))
    for key in _ADMINISTRATORS_KEYS:
        if key in theirs:
            document.pop(key, None)
    document["env"] = {name: value for name, value in document["env"].items() if f"env.{name}" not in theirs}
    if theirs.get("permissions.defaultMode") in profile.SAFE_PERMISSION_MODES:
        del document["permissions"]["defaultMode"]
    if theirs.get("sandbox.network.allowManagedDomainsOnly"):
        del document["sandbox"]["network"]["allowedDomains"]
    if _version(theirs.get("requiredMinimumVersion")) >= _version(MINIMUM_VERSION):
        del document["requiredMinimumVersion"]


def _version(text: object) -> list[int]:
    return [int(part) for part in str(text).split(".") if part.isdecimal()]
