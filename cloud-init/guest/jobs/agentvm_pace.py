"""Tells from Claude Code's events whether it is working, waiting for a subscription's window, or finished."""

import contextlib
import json
import time

_REMINDER_SECONDS = 45  # While it waits for a window, it says so every 30 s.
_SIGNS = (b'"api_retry"', b'"result"', b'"assistant"', b'"init"')


class Pace:
    def __init__(self) -> None:
        self.finished: float | None = None  # When it gave a result, unless it has gone on since.
        self._opens, self._is_waiting_until = 0, 0.0

    def waits_until(self) -> int | None:
        """Return the time at which the window opens, if Claude Code is waiting for that."""
        return self._opens if time.monotonic() < self._is_waiting_until else None

    def notice(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line) if any(sign in line for sign in _SIGNS) else None:
                case {"subtype": "api_retry", "usage_limit": {"resets_at": int(opens)}} if 0 < opens < 2**32:
                    self._opens, self._is_waiting_until = opens, time.monotonic() + _REMINDER_SECONDS
                case {"type": "result"}:
                    self.finished, self._is_waiting_until = time.monotonic(), 0
                case {"type": "assistant"} | {"subtype": "init"}:
                    self.finished, self._is_waiting_until = None, 0
