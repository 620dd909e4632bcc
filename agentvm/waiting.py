"""Polling for a condition, with a timeout."""

import time
from collections.abc import Callable

from agentvm import readings


def eventually(condition: Callable[[], object], *, timeout: float, interval: float = 0.05) -> bool:
    """Call `condition` until it is true, and return whether that happened within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    readings.forget()
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
        readings.forget()
    return True
