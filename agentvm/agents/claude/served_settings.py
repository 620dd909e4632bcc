"""Finds out whether an organisation's server-managed settings displace the guardrails in a guest's Claude Code.

Claude Code takes its policy from the first source that has any key, and an organisation's settings come before the
managed file. It is asked which policy it has, because it does not cache served settings that nobody has approved.
"""

import json
from dataclasses import dataclass
from typing import Any

from agentvm.agents import guard_hook
from agentvm.text import parse_json

CACHE = '"${CLAUDE_CONFIG_DIR:-$HOME/.claude}"/remote-settings.json'  # As a word for the guest's shell.

# Claude Code answers QUESTION with no request to a model.
COMMAND = (
    *("claude", "--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose", "--tools="),
    "--no-session-persistence",
)
QUESTION = json.dumps({"type": "control_request", "request_id": "1", "request": {"subtype": "get_settings"}}) + "\n"
SAFE_MODE = {"CLAUDE_CODE_SAFE_MODE": "1"}  # It starts no MCP server, and none of the user's hooks.


@dataclass(frozen=True)
class Policy:
    has_guard: bool
    served_state: str  # `ok` once fetched, `ineligible` if the credential gets none, or else `failed` or `pending`.

    @property
    def is_current(self) -> bool:
        return self.served_state in ("ok", "ineligible")


def without_cache(scratch: str) -> dict[str, str]:
    """Return the variables that give Claude Code the usual sign-in, and a new directory for everything else.

    With a cache, it answers at once from that. Without one, it waits for the settings that are served today.
    """
    return {"CLAUDE_CONFIG_DIR": scratch, "CLAUDE_SECURESTORAGE_CONFIG_DIR": ""}


def read_answer(output: bytes) -> Policy | None:
    """Return the policy in Claude Code's answer to QUESTION, or None if the output has no such answer."""
    for line in output.splitlines():
        match parse_json(line):
            case {"type": "control_response", "response": {"response": {"sources": list(sources)} as answer}}:
                return Policy(any(map(_is_guarded_policy, sources)), str(answer.get("served_settings_state")))
    return None


def runs_guard(settings: Any) -> bool:
    match settings:
        case {"hooks": {"PreToolUse": list(entries)}} if not settings.get("disableAllHooks"):
            return any(map(_is_guard_entry, entries))
    return False


def leaves_guardrails(cached: str) -> bool:
    """Return whether the cached served settings are of a kind that is known to leave the managed file in force."""
    match served := parse_json(cached):
        case {"managedSourcesBehavior": "merge"}:
            return not served.get("disableAllHooks")
    return bool(served == {})


def _is_guarded_policy(source: object) -> bool:
    return isinstance(source, dict) and source.get("source") == "policySettings" and runs_guard(source.get("settings"))


def _is_guard_entry(entry: object) -> bool:
    match entry:
        case {"matcher": "*", "hooks": [{"command": str(command)}]}:
            return command.startswith(f"{guard_hook.PROGRAM} ")
    return False
