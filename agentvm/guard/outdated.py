"""Notice that the settings which `agentvm harden` wrote lack rules that it would write today."""

import json
from contextlib import suppress

from agentvm.guard import audit, policy, rules

NOTICE = "The guardrails in Claude Code's settings are from an older agentvm, and lack rules. Run `agentvm harden`."


def is_outdated() -> bool:
    """A rule that the record has was written once. If the settings lack it, the user took it out."""
    try:
        written = "".join(
            (policy.claude_directory() / name).read_text() for name in (policy.HARDEN_RECORD, "settings.json")
        )
    except (OSError, ValueError):
        return False
    return any(f'"{rule}"' not in written for rule in rules.denials(workstation=True, sudo=True))


def tell_once(session: str) -> None:
    """Claude Code shows a hook's `systemMessage` to the user, who may run nothing else of ours."""
    told = audit.log_path().with_name("told-outdated")
    with suppress(OSError, ValueError):
        if is_outdated() and session not in (sessions := told.read_text().split() if told.exists() else []):
            told.write_text("\n".join([*sessions[-20:], session]))
            print(json.dumps({"systemMessage": NOTICE}))
