"""The log of tool calls: one JSON object a line."""

import fcntl
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from agentvm.guard.denial import DeniedError

# Where something beyond the agent's reach listens, in a guest and in the jail: it takes one line a connection.
SOCKET = Path("/run/agentvm-audit.sock")
GUEST_LOG = Path("/var/log/agentvm/tools.jsonl")
LONGEST_LINE = 1 << 16
LARGEST_FILE = 16 << 20
OLD_FILES = 7

_CONTENTS = ("content", "old_string", "new_string", "new_source", "edits")  # Bulky, and perhaps secret.


def log_path() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "agentvm" / "audit" / "tools.jsonl"


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def record(event: dict[str, Any], denial: DeniedError | None) -> None:
    line = _line(event, denial)
    if not SOCKET.exists():
        append(log_path(), line)
        return
    import socket  # Only here, as it is slow to import.

    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        connection.connect(str(SOCKET))
        connection.sendall(line)


def append(path: Path, line: bytes, mode: int = 0o600) -> None:
    """A full file becomes `.1`, and so on, and the oldest goes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, mode), "ab") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.write(line)
        log.flush()
        # By name, since another writer may have moved this one while we waited.
        if path.exists() and path.stat().st_size >= LARGEST_FILE:
            names = [path, *(Path(f"{path}.{number}") for number in range(1, OLD_FILES + 1))]
            for newer, older in reversed(list(itertools.pairwise(names))):
                if newer.exists():
                    newer.replace(older)


def _line(event: dict[str, Any], denial: DeniedError | None) -> bytes:
    given = event.get("tool_input", {})
    entry = {
        "version": 1,
        "time": now(),
        "decision": "deny" if denial else "allow",
        "rule": denial and denial.rule,
        "reason": denial and str(denial),
        "tool": event.get("tool_name"),
        "input": {key: value for key, value in given.items() if key not in _CONTENTS},
        **{key: event.get(key) for key in ("cwd", "session_id", "tool_use_id", "agent_id")},
    }
    room = LONGEST_LINE // 2
    while len(line := json.dumps(_cut(entry, room)).encode() + b"\n") > LONGEST_LINE - 100:
        room //= 2
    return line


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, dict):
        return {key[:room]: _cut(item, room) for key, item in list(value.items())[:room]}
    if isinstance(value, list):
        return [_cut(item, room) for item in value[:room]]
    return f"{value[:room]}... ({len(value)} characters)" if isinstance(value, str) and len(value) > room else value
