"""What a job needs in order to use a Claude subscription: dev's sign-in, and patience with its limit."""

import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

from agentvm_account import Account

_CREDENTIALS, _ACCOUNT = ".claude/.credentials.json", ".claude.json"
_RENEWAL_SECONDS = 240  # Claude Code renews a sign-in that has under five minutes left.
_REMINDER_SECONDS = 45  # While it waits, it says so every 30 s.


class SignIn:
    """Lends a job dev's sign-in, without the token that renews it.

    That token works once. If a job used it, dev and every later job would be signed out. So dev renews the sign-in.
    """

    def __init__(self, dev: Account, job: Account, renew: Callable[[], object]) -> None:
        self._dev, self._job, self._renew = dev, job, renew
        self._lent: dict[str, Any] = {}
        self._next_look = 0.0

    def lend(self) -> None:
        account = _parse(self._dev.read(_ACCOUNT))
        if fields := {name: account[name] for name in ("oauthAccount", "primaryApiKey") if account.get(name)}:
            self._job.write(_ACCOUNT, json.dumps(_parse(self._job.read(_ACCOUNT)) | fields).encode())
        self._update()

    def keep_fresh(self) -> None:
        if self._lent and time.monotonic() > self._next_look:
            with contextlib.suppress(OSError):  # The job can make its own copy unwritable.
                self._update()

    def _update(self) -> None:
        self._next_look = time.monotonic() + _RENEWAL_SECONDS / 4
        expiry = (tokens := self._tokens()).get("expiresAt")
        if isinstance(expiry, int | float) and expiry / 1000 < time.time() + _RENEWAL_SECONDS:
            self._renew()
            tokens = self._tokens()
        if tokens and tokens != self._lent:
            self._job.write(_CREDENTIALS, json.dumps({"claudeAiOauth": tokens | {"refreshToken": None}}).encode())
            self._lent = tokens

    def _tokens(self) -> dict[str, Any]:
        tokens = _parse(self._dev.read(_CREDENTIALS)).get("claudeAiOauth")
        return tokens if isinstance(tokens, dict) else {}


class UsageLimit:
    """Tells from the events whether Claude Code is waiting for the limit to end."""

    def __init__(self) -> None:
        self._ends, self._is_believed_until = 0, 0.0

    def ends(self) -> int | None:
        """Return the time at which the limit ends, if Claude Code is waiting for that."""
        return self._ends if time.monotonic() < self._is_believed_until else None

    def notice(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line) if b'"api_retry"' in line or self.ends() else None:
                case {"subtype": "api_retry", "usage_limit": {"resets_at": int(ends)}} if 0 < ends < 2**32:
                    self._ends, self._is_believed_until = ends, time.monotonic() + _REMINDER_SECONDS
                case {"type": "assistant" | "result"}:
                    self._is_believed_until = 0


def _parse(content: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}
