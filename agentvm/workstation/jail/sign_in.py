"""Keeps the user's sign-in and the jail's copy the same.

A refresh spends the old token, so whichever side refreshes has to tell the other. Mounting the one file in the jail
would not do: Claude Code replaces it by renaming, after which the jail would be left with the old one.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentvm import files
from agentvm.workstation.jail import hostile

FILE = ".credentials.json"

_KEY = "claudeAiOauth"  # The file also has the tokens of MCP servers, which stay on their own side.
_LARGEST = 16 << 10


@dataclass(frozen=True)
class SignIn:
    users: Path
    jails: Path
    agreed: Path  # A digest of what both last held, which tells who has changed since, even after a crash.

    def reconcile(self) -> None:
        with FileLock(self.agreed.with_suffix(".lock")):
            users_file = self.users.resolve()
            outside, inside = (hostile.parse_object(hostile.read(file)) for file in (users_file, self.jails))
            if not outside and users_file.exists() and hostile.read(users_file).strip() != b"{}":
                return  # It is being written, or is not ours to mend.
            users, jails = hostile.as_object(outside.get(_KEY)), hostile.as_object(inside.get(_KEY))
            agreed = hostile.read(self.agreed).decode()

            if users == jails:
                latest = users
            elif _jail_is_ahead(users, jails, agreed):
                latest = jails
                files.write(users_file, json.dumps(outside | {_KEY: latest}), 0o600)
            else:
                latest = users
                rest = {key: value for key, value in inside.items() if key != _KEY}
                hostile.write(self.jails, json.dumps(rest | ({_KEY: latest} if latest else {})))
            if _digest(latest) != agreed:
                files.write(self.agreed, _digest(latest), 0o600)


def _jail_is_ahead(users: dict[str, Any], jails: dict[str, Any], agreed: str) -> bool:
    if not _is_whole(jails) or _digest(jails) == agreed:
        return False
    if _digest(users) == agreed:
        return True
    return _is_whole(users) and jails["expiresAt"] > users["expiresAt"]


def _is_whole(tokens: dict[str, Any]) -> bool:
    """A sign-out in the jail, or a failed refresh that blanks the tokens, must not cost the user theirs."""
    return (
        all(isinstance(tokens.get(key), str) and tokens[key] for key in ("accessToken", "refreshToken"))
        and isinstance(tokens.get("expiresAt"), int | float)
        and len(json.dumps(tokens)) <= _LARGEST
    )


def _digest(tokens: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(tokens, sort_keys=True).encode()).hexdigest()
