"""The jail has a sign-in of its own, made in it, and never the user's.

A copy would not do: a refresh spends the old token, so a jail that had one could sign the user out.
"""

import json
from pathlib import Path

from agentvm import progress
from agentvm.guardrails.jail import hostile

ACCOUNT_KEYS = ("oauthAccount", "primaryApiKey")  # The part of a sign-in that is in .claude.json.

_COPIED = {".credentials.json": ("claudeAiOauth",), ".claude.json": ACCOUNT_KEYS}


def forget_copy(own: Path) -> None:
    """Take out the copy of the user's sign-in that 0.1.0 kept in a jail's state, which it marked beside that."""
    marks = [mark for mark in map(own.with_name, ("sign-in", "sign-in.lock")) if mark.exists()]
    if not marks:
        return
    for name, keys in _COPIED.items():
        if held := hostile.parse_object(hostile.read(own / name)):
            hostile.write(own / name, json.dumps({key: value for key, value in held.items() if key not in keys}))
    for mark in marks:
        mark.unlink(missing_ok=True)
    progress.say("The jail no longer has a copy of your sign-in. Sign in there with /login.")
