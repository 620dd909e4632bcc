"""The policy in Claude Code's own terms, for both profiles.

Its rules match text, so they miss other spellings. They are here because they need no hook, and reach the sandbox.
"""

from typing import Any

from agentvm.guard import policy

# `.env.*` would take in `.env.example`, and a rule cannot have exceptions.
_ENV_FILES = (".env", ".env.local", ".env.*.local", ".env.development", ".env.staging", ".env.production", ".env.prod")
_GIT = ("push --force", "push -f", "reset --hard", "clean -f", "clean -fd", "clean -fdx", "branch -D", "stash clear")
# A rule cannot list what is safe, as the guard does, so these are only the worst.
_STACKS = ("agentvm down", "agentvm env", "pulumi destroy", "pulumi config get", "pulumi stack export")


def denials(*, workstation: bool, sudo: bool) -> list[str]:
    """`sudo` says whether that is among them."""
    secrets = [f"~/{place}" + "**" * place.endswith("/") for place in policy.home_places(workstation=workstation)]
    # `//**/` is anywhere, but only the form that starts at the project reaches the sandbox.
    names = (*_ENV_FILES, f"{policy.PROJECT_KEYS}/**") * workstation
    anywhere = [f"{start}**/{name}" for name in names for start in ("//", "")]
    settings = [*(f"{name}/**" for name in policy.SETTING_DIRECTORIES), *policy.SETTING_FILES]
    return [
        *(f"Read({path})" for path in (*secrets, *anywhere)),
        *(f"Edit({start}{path})" for path in settings for start in ("~/", "") if start == "" or ".claude" in path),
        *(f"Bash(git {command} *)" for command in _GIT),
        *(f"Bash({command} *)" for command in _STACKS * workstation),
        *["Bash(sudo *)"] * sudo,
    ]


def hooks(command: str, timeout: int) -> dict[str, Any]:
    """`timeout` is the guard's own. A hook that cannot start or does not end would let the call go on, unless told."""
    hook = {"type": "command", "command": f"{command} || exit 2", "timeout": 3 * timeout, "onFailure": "block"}
    return {"PreToolUse": [{"matcher": "*", "hooks": [hook]}]}
