"""Warns the user if this version of agentvm has deny rules that their last `agentvm harden` did not install."""

import json
from contextlib import suppress

from agentvm.guard import audit, policy, rules

NOTICE = "The guardrails in Claude Code's settings are from an older agentvm, and lack rules. Run `agentvm harden`."


def is_outdated() -> bool:
    """Return whether a deny rule was never installed: it is in neither settings.json nor `harden`'s undo record."""
    directory = policy.claude_directory()
    try:
        written = (directory / policy.HARDEN_RECORD).read_text() + (directory / "settings.json").read_text()
    except (OSError, ValueError):
        return False
    return any(f'"{rule}"' not in written for rule in rules.deny_rules(workstation=True, sudo=True))


def notify_once(session: str) -> None:
    """If the settings are outdated, make Claude Code show the user a notice, once in each session."""
    notified = audit.log_path().with_name("told-outdated")
    with suppress(OSError, ValueError):
        if is_outdated() and session not in (sessions := notified.read_text().split() if notified.exists() else []):
            notified.write_text("\n".join([*sessions[-20:], session]))
            print(json.dumps({"systemMessage": NOTICE}))
