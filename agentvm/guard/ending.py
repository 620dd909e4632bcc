"""The hook that runs after a tool call, and records in the audit log how the call ended.

It logs only words of its own and numbers. A tool's output and its error message may hold secrets.
"""

import json
import re
import sys
from typing import Any

from agentvm.guard import audit

FLAG = "--ended"


def main() -> int:
    """Log the event on stdin. A failure exits with 1, which Claude Code shows to the user, as the call is over."""
    try:
        event = json.load(sys.stdin)
        if ending := describe(event):
            audit.log_ending(event, ending)
    except Exception as error:
        print(f"agentvm guard could not log how the call ended ({type(error).__name__})", file=sys.stderr)
        return 1
    return 0


def describe(event: dict[str, Any]) -> dict[str, Any] | None:
    """Return the log's fields for how the call ended, or None if another event reports that."""
    response, exit_code = event.get("tool_response"), None
    if event["hook_event_name"] == "PostToolUseFailure":
        outcome = "interrupted" if event.get("is_interrupt") else "error"
        if event["tool_name"] == "Bash" and (found := re.match(r"Exit code ([0-9]{1,3})\b", str(event.get("error")))):
            exit_code = int(found[1])
    elif "turn_id" in event and event["tool_name"] == "Bash":
        outcome = "ended"  # This is Codex, which does not tell a hook whether a command succeeded.
    elif isinstance(response, str) and response.startswith("Error: "):
        return None  # A failed call fires PostToolUse too.
    elif isinstance(response, dict) and response.get("interrupted"):
        outcome = "interrupted"
    else:
        outcome = "background" if isinstance(response, dict) and response.get("backgroundTaskId") else "ok"
    duration = event.get("duration_ms")
    return {"outcome": outcome, "exit_code": exit_code, "duration_ms": duration if isinstance(duration, int) else None}
