"""Waiting by asking."""

import time
from collections.abc import Callable


def eventually(condition: Callable[[], object], *, timeout: float, interval: float = 0.05) -> bool:
    """Whether the condition came true within the time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True
