"""The hook's contract: a call as JSON on standard input; status 0 to let it go on, or 2 and a reason to deny it.

Claude Code lets a call go on after any other status, so nothing here may end in one.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from agentvm.guard import audit, outdated, tools
from agentvm.guard.denial import DeniedError, UncheckedError
from agentvm.guard.options import Options

DENY = 2
TIMEOUT = 10

_LARGEST_INPUT = 32 << 20


def main(arguments: list[str]) -> int:
    event: dict[str, Any] = {}
    denial = None
    try:
        _judge(Options(arguments, "--timeout"), event)
    except DeniedError as error:
        denial = error
    except BaseException as error:
        denial = DeniedError("unchecked", f"the guard failed ({error!r:.200}), so the call cannot be checked.")
    finally:
        signal.alarm(0)
    try:
        audit.record(event, denial)
    except BaseException as error:
        denial = denial or DeniedError("audit", f"the audit log cannot be written ({error}). Tell the user.")
    if denial:
        with suppress(OSError, ValueError):
            print(f"Denied by agentvm guard ({denial.rule}): {denial}", file=sys.stderr)
    elif isinstance(session := event.get("session_id"), str):
        outdated.tell_once(session)
    return DENY if denial else 0


def _judge(options: Options, event: dict[str, Any]) -> None:
    """Fills `event` as soon as it is read, for the log."""
    if options.operands or {name for name, _ in options.given} - {"--timeout", "--allow-sudo"}:
        raise DeniedError("unchecked", "the hook's options are --timeout SECONDS and --allow-sudo. Tell the user.")
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(int("".join(options.values("--timeout")[-1:]) or TIMEOUT))
    if len(text := sys.stdin.read(_LARGEST_INPUT + 1)) > _LARGEST_INPUT:
        raise UncheckedError("the call is too large")
    match json.loads(text):
        case {"tool_name": str(tool), "tool_input": dict(arguments)} as read if tool:
            event.update(read)
            cwd = os.path.abspath(read.get("cwd") or ".")
            tools.check(tool, arguments, cwd, allow_sudo=options.has("--allow-sudo"))
        case _:
            raise DeniedError("unchecked", "the hook's input is not a tool call.")


def _out_of_time(*_: object) -> None:
    # Not an error that the rules catch.
    raise DeniedError("unchecked", "checking the call took too long. Write it more plainly, or in several calls.")
