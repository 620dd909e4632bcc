"""Tells from Claude Code's events whether it is waiting for a subscription's limit to end."""

import contextlib
import json
import time

_REMINDER_SECONDS = 45  # While it waits, it says so every 30 s.


class UsageLimit:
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
