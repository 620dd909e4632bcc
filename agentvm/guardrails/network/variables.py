"""The variables that say where Claude Code's API is, and which certificates to trust."""

import os

from agentvm.guard import policy
from agentvm.guardrails.jail import untrusted
from agentvm.guardrails.managed import install


def in_effect() -> dict[str, str]:
    """Return the environment as the user's and the managed settings change it. A project's settings are not read."""
    variables = dict(os.environ)
    for path in [policy.claude_directory() / "settings.json", *install.managed_files()]:
        settings = untrusted.parse_json_object(untrusted.read(path.resolve()))
        variables |= {name: str(value) for name, value in untrusted.dict_or_empty(settings.get("env")).items()}
    return variables
