"""Judges the settings that the managed ones leave to the user or an administrator. What is not known is unsafe."""

import ipaddress
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from agentvm.finding import Finding
from agentvm.guard import policy
from agentvm.guardrails.json_edit import Document
from agentvm.guardrails.managed import repository
from agentvm.spec import names
from agentvm.spec.values import BadValueError

# These only tighten the sandbox, or `harden` sets them itself and `doctor` compares their values.
_SAFE_SANDBOX_KEYS = """
    allowManagedExcludedCommandsOnly allowUnsandboxedCommands autoAllowBashIfSandboxed credentials enabled
    failIfUnavailable filesystem.allowManagedReadPathsOnly filesystem.denyRead filesystem.denyWrite ignoreViolations
    network.allowManagedDomainsOnly network.deniedDomains network.strictAllowlist
"""
_EFFECTS = {
    "sandbox.excludedCommands": "runs those commands outside the sandbox",
    "sandbox.network.allowAllUnixSockets": "lets commands reach the SSH agent, and Docker can do all that you can",
    "sandbox.network.allowUnixSockets": "lets commands use those services, and Docker can do all that you can",
    "sandbox.network.allowLocalBinding": "lets commands reach the services on this computer's loopback",
}
_CACHES = (".cache", ".npm", ".cargo/registry", ".cargo/git", ".gradle/caches", ".m2/repository", "Library/Caches")


def findings(path: Path, document: Document) -> Iterator[Finding]:
    """Yield a problem for each setting in the file that undoes the sandbox."""
    for key, value in repository.flatten(document):
        if judge := _ENTRY_JUDGES.get(key):
            for entry in value if isinstance(value, list) else [value]:
                if effect := judge(str(entry)):
                    detail = f"{key} has {json.dumps(entry)}, which {effect}"
                    yield Finding("settings", "problem", detail, f"remove that entry from {path}, or narrow it")
        elif value and key.startswith("sandbox.") and key.removeprefix("sandbox.") not in _SAFE_SANDBOX_KEYS.split():
            effect = _EFFECTS.get(key, "is not known to leave the sandbox whole")
            yield Finding("settings", "problem", f"{key} {effect}", f"remove that setting from {path}")


def _judge_domain(entry: str) -> str | None:
    name = re.sub(r":\d+$", "", entry.lower()).rstrip(".")
    try:
        if ipaddress.ip_address(name.strip("[]")).is_global:
            return None
    except ValueError:
        if "*" in name:
            return None if _is_one_owners(name) else "allows hosts that anybody can own"
        if "." in name and not name.endswith(".localhost"):
            return None
    return "is on this computer or your own network"


def _is_one_owners(wildcard: str) -> bool:
    try:
        return names.normalise_allow_entry(wildcard).startswith(names.WILDCARD)
    except BadValueError:
        return False


def _judge_readable(entry: str) -> str | None:
    return "opens a credential" if _overlaps(_expand(entry), policy.credential_paths()) else None


def _judge_writable(entry: str) -> str | None:
    path, home = _expand(entry), Path.home().resolve()
    programs = [Path(name) for name in os.environ.get("PATH", "").split(os.pathsep) if Path(name).is_absolute()]
    if any(path.is_relative_to(home / cache) for cache in _CACHES):
        return None
    is_configuration = path.is_relative_to(home) and re.match(r"\.|Library", str(path.relative_to(home)))
    if is_configuration or _overlaps(path, [*policy.credential_paths(), *policy.setting_paths(), *programs]):
        return "lets the agent change programs or settings that you use outside the sandbox"
    return None


def _judge_rule(rule: str) -> str | None:
    """Claude Code adds the domains and paths of these permission rules to the sandbox's lists."""
    if found := re.fullmatch(r"WebFetch\(domain:(.*)\)", rule):
        return _judge_domain(found[1])
    if found := re.fullmatch(r"Edit\((?:/(/.*)|(~.*))\)", rule):
        return _judge_writable(found[1] or found[2])
    return None


def _expand(entry: str) -> Path:
    """Return the path, or for a pattern the directory that holds all of its matches."""
    fixed = re.sub(r"[^/]*[*?[].*", "", re.sub("^//", "/", entry))
    return (policy.claude_directory() / os.path.expanduser(fixed)).resolve()  # noqa: PTH111


def _overlaps(path: Path, others: list[Path]) -> bool:
    return any(path.is_relative_to(other) or other.is_relative_to(path) for other in map(Path.resolve, others))


_ENTRY_JUDGES: dict[str, Callable[[str], str | None]] = {
    "sandbox.network.allowedDomains": _judge_domain,
    "sandbox.filesystem.allowRead": _judge_readable,
    "sandbox.filesystem.allowWrite": _judge_writable,
    "permissions.additionalDirectories": _judge_writable,
    "permissions.allow": _judge_rule,
}
