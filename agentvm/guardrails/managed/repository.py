"""Finds a repository's Claude Code settings, and the keys in them that are not known to be safe.

The installed hook has a copy of this module, so it imports only the guard and the standard library.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm.guard import policy
from agentvm.guardrails.managed import variables

HELPERS = (
    *("apiKeyHelper", "proxyAuthHelper", "otelHeadersHelper"),
    *("awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
)
_HARMLESS_VARIABLES = """
    ANTHROPIC_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL
    API_TIMEOUT_MS BASH_DEFAULT_TIMEOUT_MS BASH_MAX_OUTPUT_LENGTH BASH_MAX_TIMEOUT_MS CI CLAUDE_AUTOCOMPACT_PCT_OVERRIDE
    CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC CLAUDE_CODE_EFFORT_LEVEL
    CLAUDE_CODE_MAX_OUTPUT_TOKENS CLAUDE_CODE_MAX_RETRIES CLAUDE_CODE_SUBAGENT_MODEL DISABLE_ERROR_REPORTING
    DISABLE_TELEMETRY ENABLE_TOOL_SEARCH FORCE_COLOR MAX_MCP_OUTPUT_TOKENS MAX_THINKING_TOKENS MCP_TIMEOUT
    MCP_TOOL_TIMEOUT NO_COLOR NODE_ENV PYTHONDONTWRITEBYTECODE PYTHONUNBUFFERED RAILS_ENV RUST_BACKTRACE RUST_LOG TZ
"""
_HARMLESS_KEYS = """
    $schema alwaysThinkingEnabled attribution claudeMdExcludes companyAnnouncements disabledMcpjsonServers effortLevel
    includeCoAuthoredBy includeGitInstructions language model outputStyle prefersReducedMotion respectGitignore
    showTurnDuration spinnerTipsEnabled spinnerVerbs permissions.ask permissions.deny
    permissions.disableBypassPermissionsMode sandbox.autoAllowBashIfSandboxed sandbox.filesystem.denyRead
    sandbox.filesystem.denyWrite sandbox.network.deniedDomains
"""
_OVERRULED_KEYS = """
    disableAllHooks enableAllProjectMcpServers enabledMcpjsonServers enabledPlugins extraKnownMarketplaces
    fileSuggestion hooks statusLine permissions.additionalDirectories permissions.allow permissions.defaultMode
    sandbox.allowUnsandboxedCommands sandbox.enabled sandbox.excludedCommands sandbox.failIfUnavailable
    sandbox.filesystem.allowRead sandbox.filesystem.allowWrite sandbox.network.allowAllUnixSockets
    sandbox.network.allowedDomains sandbox.network.allowLocalBinding sandbox.network.allowUnixSockets
    sandbox.network.strictAllowlist
"""
# These loosen nothing, whoever sets them.
HARMLESS = frozenset([*_HARMLESS_KEYS.split(), *(f"env.{name}" for name in _HARMLESS_VARIABLES.split())])
# These would loosen something, but the managed settings or their hook overrule them.
OVERRULED = frozenset([*_OVERRULED_KEYS.split(), *HELPERS, *(f"env.{name}" for name in variables.FIXED)])

_SECTIONS = ("env", "permissions", "sandbox", "sandbox.filesystem", "sandbox.network")


class UnreadableError(ValueError):
    """A settings file cannot be judged. The message says why, and begins with the file's path."""


def read(path: Path) -> dict[str, Any]:
    """Return the settings in a file, which are empty if there is no such file."""
    try:
        # Claude Code's sandbox puts /dev/null in the place of a missing settings file.
        if not path.exists() or path.samefile("/dev/null"):
            return {}
        if not path.is_file():
            raise UnreadableError(f"{path} is not a regular file")
        document = json.loads(path.read_bytes().decode("utf-8-sig").strip() or "{}")
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read ({error.strerror})") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"{path} is not valid JSON in UTF-8 ({error})") from None
    if not isinstance(document, dict):
        raise UnreadableError(f"{path} is not a JSON object")
    return document


def flatten(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting with its dotted key, such as `sandbox.enabled` or `env.PATH`."""
    for key, value in document.items():
        if prefix + key in _SECTIONS and isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def settings_files(directory: Path) -> list[Path]:
    """Return the repository's settings files that a session in `directory` may read, whether or not they exist."""
    directories = [directory]
    if root := checkout(directory):
        directories += [root, *_main_worktree(root)]
    names = ("settings.json", "settings.local.json")
    paths = dict.fromkeys(parent / ".claude" / name for parent in directories for name in names)
    return [path for path in paths if path != policy.claude_directory() / "settings.json"]


def linked_worktree(directory: Path) -> Path | None:
    """Return the root of the git worktree that holds `directory`, unless that is a repository's main one."""
    return root if (root := checkout(directory)) and _main_worktree(root) else None


def checkout(directory: Path) -> Path | None:
    return next((parent for parent in (directory, *directory.parents) if (parent / ".git").exists()), None)


def _main_worktree(root: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        if link := re.match(r"gitdir: (.+)", (root / ".git").read_text()):
            private = root / link[1].strip()
            return [(private / (private / "commondir").read_text().strip()).resolve().parent]
    return []


def unsafe_keys(path: Path, allowed: frozenset[str]) -> list[str]:
    """Return the keys in the file that are neither harmless nor in `allowed`."""
    return [key for key, _ in flatten(read(path)) if key not in HARMLESS and key not in allowed]
