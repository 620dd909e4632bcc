"""Chooses the options that keep the guardrails in force in a run, even if an organisation serves its own settings."""

import json
import secrets
from dataclasses import replace

from agentvm.agents.agent import Ask, Command, Launch
from agentvm.agents.claude import served_settings
from agentvm.agents.claude.settings import MANAGED_FILE
from agentvm.errors import FailedError
from agentvm.text import parse_json

# A small real request, for which Claude Code also renews a sign-in that is running out.
SIGN_IN_CHECK = Command(
    [*served_settings.COMMAND, "--max-turns=1", "--model=haiku", "--system-prompt=Answer with one word."],
    served_settings.QUESTION + json.dumps({"type": "user", "message": {"role": "user", "content": "Ready?"}}) + "\n",
    served_settings.SAFE_MODE | {"CLAUDE_CODE_MAX_RETRIES": "0"},
)
# The managed file is always named too, so that the guard stays if an organisation's settings arrive during the run.
USUAL = Launch(
    [f"--settings={MANAGED_FILE}"],
    lent=(".claude/remote-settings.json", ".claude/policy-limits.json"),
    renewal=SIGN_IN_CHECK,
)

# The hook's output differs from its command, so only a hook that ran can produce it.
_TEST_HOOK = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo agentvm-hook-$((1+1))"}]}]}}
_TEST_OUTPUT = b"agentvm-hook-2"


def with_guardrails(ask: Ask, guest: str, policy: served_settings.Policy | None) -> Launch:
    """Return how to run Claude Code, given the policy that it reported. Raise if the guard would not be called."""
    if not (unguarded := [cached for cached, each in _policies(ask, guest, policy) if not each.has_guard]):
        return USUAL
    managed = parse_json(ask(Command(["cat", MANAGED_FILE])))
    if not isinstance(managed, dict):
        raise FailedError(f"{MANAGED_FILE} in {guest} is missing or damaged", f"run `agentvm rebuild {guest}`")
    if not served_settings.runs_guard(managed):  # `up` installs none where Python is too old or too new for its parser.
        return replace(USUAL, notes=(f"The run has no guard, as {guest} has none: see `agentvm verify {guest}`.",))
    for cached in unguarded:
        _require_hooks(ask, guest, cached=cached)

    # As ordinary settings, ours outrank a repository's `disableAllHooks`, but their locks have no effect.
    options = [f"--settings={json.dumps(managed | {'disableAllHooks': False})}"]
    note = f"Your organisation's settings replace the guardrails in {guest}, so the run is given them as options."
    if not managed.get("allowManagedHooksOnly"):
        return replace(USUAL, options=options, notes=(note,))
    # Leaving out the repository's settings leaves out its CLAUDE.md too, which an added directory brings back.
    options += ["--setting-sources=user", "--add-dir=."]
    # Declared servers exclude all others by themselves, and Claude Code then refuses this option.
    options += [] if managed.get("allowedMcpServers") else ["--strict-mcp-config"]
    note += " The repository's skills and commands are not loaded, and your own hooks run."
    return replace(
        USUAL, options=options, variables={"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1"}, notes=(note,)
    )


def _policies(
    ask: Ask, guest: str, reported: served_settings.Policy | None
) -> list[tuple[bool, served_settings.Policy]]:
    """Return each policy that a job would have, and whether it comes from Claude Code's cache."""
    if reported and reported.served_state != "pending":
        return [(reported.served_state != "ok", reported)]
    # The job starts with the cached policy, and goes on with today's once that has been fetched.
    today = reported and served_settings.read_answer(_ask_for_settings(ask, cached=False))
    if not (reported and today and today.served_state in ("ok", "failed")):
        raise FailedError(
            f"Claude Code in {guest} did not say which settings it has, so the guardrails may not be in force",
            "try again; if `template.claude` names an older version, remove that key and rebuild the guest",
        )
    return [(True, reported), (False, today)]


def _require_hooks(ask: Ask, guest: str, *, cached: bool) -> None:
    """Raise unless a hook that is given as an option runs. Several settings forbid that, so it is tried."""
    options = (f"--settings={json.dumps(_TEST_HOOK)}", "--setting-sources=")
    if _TEST_OUTPUT not in _ask_for_settings(ask, *options, cached=cached):
        raise FailedError(
            f"your organisation's settings replace the guardrails in {guest}, and forbid the guard's hook",
            'have its administrator add "managedSourcesBehavior": "merge" and remove any "disableAllHooks", '
            "or use another credential, such as `api_key: true`",
        )


def _ask_for_settings(ask: Ask, *options: str, cached: bool) -> bytes:
    scratch = f"/tmp/agentvm-settings-{secrets.token_hex(8)}"
    variables = {} if cached else served_settings.without_cache(scratch)
    variables |= {} if options else served_settings.SAFE_MODE  # Safe mode would also skip a hook in the options.
    output = ask(Command([*served_settings.COMMAND, *options], served_settings.QUESTION, variables))
    if not cached:
        ask(Command(["rm", "-rf", scratch]))
    return output
