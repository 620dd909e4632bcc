"""Who is changing a stack: a command of ours, which holds command.lock, or Pulumi, which has a lock of its own.

Each takes its own lock and then looks at the other's, so the two never both go ahead.
"""

import fcntl
import json
import os
import re
import socket
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from agentvm import process
from agentvm.engine.binding import OWN_ENGINE
from agentvm.engine.cli import Engine
from agentvm.errors import AgentvmError, FailedError
from agentvm.project.layout import StackFiles

_CLOCK_SLACK = 60  # A clock that is set forward makes every process look younger than its lock.


def command_lock(stack: StackFiles) -> Path:
    return stack.private("command.lock")


def refuse_beside_command(stack: StackFiles) -> None:
    """For a step. Plain `pulumi up` would otherwise start a guest in the middle of its rollback."""
    if os.environ.get(OWN_ENGINE):
        return
    try:
        with suppress(FileNotFoundError), command_lock(stack).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FailedError(f"an agentvm command is changing {stack.name}", "wait for it") from None


def engine_holder(engine: Engine) -> str | None:
    """The Pulumi that has locked the stack. The locks of those that have died here are cleared."""
    for lock in engine.backend_files("locks/organization/{project}/{stack}/*.json"):
        try:
            holder = json.loads(content) if (content := lock.read_bytes()) else None  # A power cut empties it.
        except FileNotFoundError:
            continue
        except ValueError:
            holder = {}
        if holder is not None and (holder.get("hostname") != socket.gethostname() or _still_runs(holder)):
            return f"process {holder.get('pid', '?')} on {holder.get('hostname', '?')} has locked this stack"
        lock.unlink(missing_ok=True)
    return None


def refuse_beside_engine(engine: Engine) -> None:
    if holder := engine_holder(engine):
        raise FailedError(holder, "let it finish; if it has gone, run `pulumi cancel`")


def _still_runs(holder: dict[str, str]) -> bool:
    """After a restart its id may be another process's, which then began after the lock was taken."""
    with suppress(AgentvmError, LookupError, ValueError):
        said = process.run(["ps", "-o", "stat=", "-o", "etime=", "-p", str(holder["pid"])]).stdout.decode()
        state, elapsed = said.split()
        parts = reversed(re.split("[-:]", elapsed))
        age = sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
        locked = datetime.fromisoformat(holder["timestamp"]).timestamp()
        return not state.startswith("Z") and time.time() - age <= locked + _CLOCK_SLACK
    try:  # `ps` fails for one that has gone. Asked first, this would miss one that goes in between.
        os.kill(int(holder["pid"]), 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
