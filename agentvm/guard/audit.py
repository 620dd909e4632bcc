"""The log of tool calls: one JSON object a line."""

import os
from pathlib import Path

# Where something beyond the agent's reach listens, in a guest and in the jail: it takes one line a connection.
SOCKET = Path("/run/agentvm-audit.sock")
LONGEST_LINE = 1 << 16


def log_path() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "agentvm" / "audit" / "tools.jsonl"
