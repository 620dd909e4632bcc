"""Counts each guest's requests with the API keys over the last 24 hours. The counts outlast a restart."""

import json
import os
import threading
import time
from collections import Counter
from pathlib import Path

DIRECTORY = Path(os.environ.get("STATE_DIRECTORY", "/var/lib/agentvm-inspector"))

_MINUTES_IN_A_DAY = 24 * 60
_lock = threading.Lock()


def used() -> dict[str, int]:
    return {path.stem: _recent_counts(path).total() for path in DIRECTORY.glob("*.json")}


def spend(guest: str, budget: int | None) -> bool:
    """Count one request, or return False if the guest has made as many as its budget allows."""
    path = DIRECTORY / f"{guest}.json"
    with _lock:
        counts = _recent_counts(path)
        if budget and counts.total() >= budget:
            return False
        counts[str(_minute())] += 1
        draft = path.with_suffix(".draft")
        with draft.open("w") as file:
            json.dump(counts, file)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power cut could leave an empty file.
        draft.replace(path)
    return True


def _recent_counts(path: Path) -> Counter[str]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return Counter({minute: count for minute, count in stored.items() if int(minute) > _minute() - _MINUTES_IN_A_DAY})


def _minute() -> int:
    return int(time.time() // 60)
