"""Judges the Claude Code settings in effect: the organisation's, the managed, the user's and the repository's."""

import getpass
import os
import plistlib
from collections.abc import Iterator
from pathlib import Path

from agentvm.finding import Finding
from agentvm.guard import policy
from agentvm.guardrails import harden, loosening
from agentvm.guardrails.json_edit import Document
from agentvm.guardrails.managed import hook, install, repository, variables

MACOS_PROFILES = Path("/Library/Managed Preferences")
_PROFILE_NAME = "com.anthropic.claudecode.plist"


def under_managed_settings(installed: Document, directory: Path | None) -> list[Finding]:
    findings = [*_organisation(installed), *_other_managed_files(installed), *_own(), *_api_route(installed)]
    allowed = record.allowed if (record := install.read_record()) else []
    if allowed:
        detail = f"every repository may set {', '.join(allowed)}"
        findings.append(
            Finding("settings", "warning", detail, "to end that, run `agentvm harden --undo`, and start again")
        )
    if directory and (refusal := hook.refusal(directory, allowed)):
        cause, _, fix = refusal.rpartition("\nfix: ")
        findings.append(Finding("repository", "problem", f"{cause}, so Claude Code refuses to work here", fix))
    elif directory and (overruled := sorted({key for _, keys in _loosened(directory, allowed) for key in keys})):
        findings.append(Finding("repository", "ok", f"the guardrails overrule its {', '.join(overruled)}"))
    return findings


def under_user_settings(directory: Path | None) -> list[Finding]:
    findings = list(_own())
    documents = {path: install.read_managed(path) for path in install.managed_files()}
    for path, document in [*documents.items(), *_organisation_documents()]:
        findings += [*_overrides(harden.parse_settings(harden.plan_hardening().after), path, document)]
        findings += loosening.findings(path, document)
    if harden.own_settings().get("disableAllHooks"):
        fix = f"remove that setting from {harden.settings_path()}"
        findings.append(Finding("settings", "problem", "disableAllHooks turns the guard off", fix))
    fix = "run `agentvm harden` without --user, or open this repository in the jail or a guest"
    try:
        for path, keys in _loosened(directory, []) if directory else ():
            findings.append(Finding("repository", "problem", f"{path} outranks yours with {', '.join(keys)}", fix))
    except repository.UnreadableError as error:
        findings.append(Finding("repository", "problem", str(error), "correct or remove that file"))
    return findings


def _own() -> Iterator[Finding]:
    return loosening.findings(harden.settings_path(), harden.own_settings())


def _loosened(directory: Path, allowed: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each of the repository's files that would loosen something, with the keys that would."""
    for path in repository.settings_files(directory):
        if keys := repository.unsafe_keys(path, frozenset(allowed)):
            yield path, keys
    # Claude Code reads this file in every directory above, too.
    yield from (
        (path, ["mcpServers"]) for each in (directory, *directory.parents) if (path := each / ".mcp.json").is_file()
    )


def _other_managed_files(installed: Document) -> Iterator[Finding]:
    ours = install.settings_path()
    for path in install.managed_files():
        if path != ours:
            yield from loosening.findings(path, document := install.read_managed(path))
            if path.parent == ours.parent and path.name > ours.name:
                yield from _overrides(installed, path, document)
        elif not path.stat().st_mode & 0o004:
            detail = f"Claude Code ignores {path} for the users who cannot read it"
            yield Finding("settings", "problem", detail, "make it readable with `sudo chmod 644`")


def _overrides(ours: Document, path: Path, document: Document) -> Iterator[Finding]:
    """Yield a problem for each of our values that a file of higher rank replaces. Lists add up instead."""
    # Managed settings can also forbid a user's hooks or rules.
    needed = dict.fromkeys(("disableAllHooks", "allowManagedHooksOnly"), False) | dict(repository.flatten(ours))
    for key, value in repository.flatten(document):
        is_single = isinstance(needed.get(key), bool) or key == "permissions.disableBypassPermissionsMode"
        if is_single and value != needed[key]:
            yield Finding(
                "settings", "problem", f"{path} overrides {key}", "have its administrator remove that setting"
            )


def _organisation(installed: Document) -> Iterator[Finding]:
    for path, document in _organisation_documents():
        if document.get("managedSourcesBehavior") == "merge":
            yield from _overrides(installed, path, document)
            yield from loosening.findings(path, document)
        else:
            detail = f"your organisation's settings, in {path}, replace the guardrails"
            fix = 'have its administrator add "managedSourcesBehavior": "merge" to them'
            yield Finding("settings", "problem", detail, fix)


def _organisation_documents() -> Iterator[tuple[Path, Document]]:
    """Yield the settings that Claude Code last fetched from an organisation, and those of a macOS profile."""
    if served := install.read_managed(cache := policy.claude_directory() / "remote-settings.json"):
        yield cache, served
    if MACOS_PROFILES.exists():
        for path in (MACOS_PROFILES / getpass.getuser() / _PROFILE_NAME, MACOS_PROFILES / _PROFILE_NAME):
            if path.exists() and (document := plistlib.loads(path.read_bytes())):
                yield path, document


def _api_route(installed: Document) -> Iterator[Finding]:
    """Yield a problem if the user has chosen another API since `harden`, because requests still go to the old one."""
    fixed, own = dict(repository.flatten(installed)), dict(repository.flatten(harden.own_settings()))
    for name in (*variables.API_ROUTE, "NODE_EXTRA_CA_CERTS"):
        chosen = own.get(f"env.{name}") or os.environ.get(name)
        if chosen and str(chosen) != fixed.get(f"env.{name}", str(chosen)):
            detail = f"your {name} is ignored, as the managed settings fix it to {fixed[f'env.{name}']!r}"
            yield Finding("settings", "problem", detail, "run `agentvm harden`")
